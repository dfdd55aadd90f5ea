telemetry:
  enabled: false
concurrency:
  runs:
    # A schedule gives each of its runs one of a few slots, which limits how many cities are built at once.
    tag_concurrency_limits:
      - key: poi/slot
        value: {applyLimitPerUniqueValue: true}
        limit: 1
# Our steps log to their runs. What a library prints could quote a person's check-ins, and would be kept for good.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
