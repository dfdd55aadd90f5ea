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
    # No overall limit is needed. Cities and GPUs are guarded by file locks, which die with their process.
    max_concurrent_runs: -1
    # A schedule gives each of its runs one of a few slots, which limits how many cities are built at once.
    tag_concurrency_limits:
      - key: poi/slot
        value: {applyLimitPerUniqueValue: true}
        limit: 1
# What a library prints could quote a person's check-ins, and would be kept for good.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
