# Values for Dagster's own chart. They expect kubernetes.yaml, and the volume and secrets of docs/deployment.md.
telemetry:
  enabled: false

generatePostgresqlPasswordSecret: false
global:
  postgresqlSecretName: poi-postgresql
postgresql:
  enabled: false
  postgresqlHost: postgres
  postgresqlUsername: poi
  postgresqlDatabase: poi
  postgresqlScheme: postgresql+psycopg2

dagster-user-deployments:
  enabled: true
  # Commands such as `poi forget` are run in the code server's pod, and need the chart's dagster.yaml.
  includeInstance: true
  deployments:
    - name: poi-dagster
      image:
        repository: poi-dagster
        tag: latest
        pullPolicy: IfNotPresent
      codeServerArgs: [--module-name, poi_dagster.definitions]
      port: 4000
      envConfigMaps:
        - name: poi-stores
      envSecrets:
        - name: poi-secrets
      env:
        - name: POI_POSTGRES_PASSWORD
          valueFrom:
            secretKeyRef: {name: poi-postgresql, key: postgresql-password}
      # Run pods inherit the variables and the volume, which holds checkpoints and downloads.
      includeConfigInLaunchedRuns:
        enabled: true
      volumes:
        - name: poi-home
          persistentVolumeClaim:
            claimName: poi-home
      volumeMounts:
        - name: poi-home
          mountPath: /poi
      podSecurityContext:
        fsGroup: 1000

concurrency:
  enabled: true
  runs:
    maxConcurrentRuns: -1
    # A schedule gives each of its runs one of a few slots, which limits how many cities are built at once.
    tagConcurrencyLimits:
      - key: poi/slot
        value: {applyLimitPerUniqueValue: true}
        limit: 1

dagsterDaemon:
  runMonitoring:
    # A run's pod waits for a free GPU. The chart's default would fail it after five minutes.
    startTimeoutSeconds: 604800
  # The chart's own section would also retry a run whose step failed, so the one below takes its place.
  runRetries:
    enabled: false

additionalInstanceConfig:
  run_retries:
    enabled: true
    max_retries: 2
    retry_on_asset_or_op_failure: false

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      # Runs train, so they go to GPU nodes. The jobs `configure_city` and `refresh` do too.
      runK8sConfig:
        containerConfig:
          resources:
            limits:
              nvidia.com/gpu: 1 # as many as the setting hardware.processes
          volumeMounts:
            - name: shared-memory
              mountPath: /dev/shm
        podSpecConfig:
          tolerations:
            - key: nvidia.com/gpu
              operator: Exists
              effect: NoSchedule
          volumes:
            - name: shared-memory
              emptyDir:
                medium: Memory
