# For machines that take runs from a Celery queue, and share no disk. docs/deployment.md has the commands.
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
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: POI_BROKER_URL}
    backend: {env: POI_BROKER_URL}
# This notices a run whose process has died. Celery cannot tell that a whole machine has; `watch_cities` does.
run_monitoring:
  enabled: true
  # A run waits in Celery's queue for a free worker. The default would fail it after three minutes.
  start_timeout_seconds: 86400
run_retries:
  enabled: true
  max_retries: 2
  # A step that failed would fail again.
  retry_on_asset_or_op_failure: false
concurrency:
  runs:
    # Each worker takes as many runs at once as its --concurrency.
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
