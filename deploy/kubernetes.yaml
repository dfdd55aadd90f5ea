# What Dagster's chart does not run: kubectl apply --filename deploy/kubernetes.yaml
# Every pod of ours has these variables. With them, no database file is kept on the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: poi-stores
data:
  POI_CHECKINS_URL: postgresql://poi@postgres/poi
  POI_ARTIFACT_URL: s3://poi/artifacts
  POI_CHROMA_URL: http://poi-chroma:8000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poi-serve
spec:
  replicas: 2
  selector:
    matchLabels: &serve {app: poi-serve}
  template:
    metadata:
      labels: *serve
    spec:
      # Kubernetes would make a variable of each service, such as POI_SERVE_PORT.
      enableServiceLinks: false
      securityContext:
        fsGroup: 1000
      containers:
        - name: serve
          image: poi-dagster:latest
          imagePullPolicy: IfNotPresent
          args: [poi, serve, --host, 0.0.0.0]
          envFrom:
            - configMapRef: {name: poi-stores}
            - secretRef: {name: poi-secrets}
          env:
            - name: POI_POSTGRES_PASSWORD
              valueFrom: &password
                secretKeyRef: {name: poi-postgresql, key: postgresql-password}
            # Forgetting a user deletes the runs that name them, through the chart's dagster.yaml, which reads this.
            - name: DAGSTER_PG_PASSWORD
              valueFrom: *password
          # Not /health, which fails on every replica at once when one city has a fault.
          readinessProbe:
            tcpSocket: {port: 8000}
          volumeMounts:
            - {name: poi-home, mountPath: /poi}
            - {name: instance, mountPath: /dagster/dagster.yaml, subPath: dagster.yaml}
      volumes:
        - name: poi-home
          persistentVolumeClaim: {claimName: poi-home}
        # The chart makes it, if its release is named dagster.
        - name: instance
          configMap: {name: dagster-instance}
---
apiVersion: v1
kind: Service
metadata:
  name: poi-serve
spec:
  selector: {app: poi-serve}
  ports:
    - port: 8000
---
# It needs no volume, since a lost collection is restored from its asset.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poi-chroma
spec:
  selector:
    matchLabels: &chroma {app: poi-chroma}
  template:
    metadata:
      labels: *chroma
    spec:
      containers:
        - name: chroma
          image: chromadb/chroma:1.5.9
---
apiVersion: v1
kind: Service
metadata:
  name: poi-chroma
spec:
  selector: {app: poi-chroma}
  ports:
    - port: 8000
