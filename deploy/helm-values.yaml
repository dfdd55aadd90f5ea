# Values for Dagster's own chart. docs/deployment.md lists the volume and the secrets that they expect.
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
  deployments:
    - name: poi-dagster
      image:
        repository: poi-dagster
        tag: latest
        pullPolicy: IfNotPresent
      codeServerArgs: [--module-name, poi_dagster.definitions]
      port: 4000
      envSecrets:
        - name: poi-secrets
      # POI_HOME. Run pods inherit the volume and the secrets.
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
