telemetry:
  enabled: false
concurrency:
  runs:
    # A killed run would keep its slot. Cities and GPUs are guarded by file locks, which die with their process.
    max_concurrent_runs: -1
