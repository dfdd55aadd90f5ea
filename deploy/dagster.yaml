telemetry:
  enabled: false
storage:
  postgres:
    postgres_db:
      hostname: {env: POI_POSTGRES_HOST}
      port: {env: POI_POSTGRES_PORT}
      password: {env: POI_POSTGRES_PASSWORD}
      username: poi
      db_name: postgres
      # SQLAlchemy 2.1 reads plain "postgresql" as psycopg 3, and dagster-postgres is written for psycopg2.
      scheme: postgresql+psycopg2
concurrency:
  runs:
    # A killed run would keep its slot. Cities and GPUs are guarded by file locks, which die with their process.
    max_concurrent_runs: -1
