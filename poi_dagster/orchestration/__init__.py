"""`build_definitions`, with the jobs, schedules and sensors, and the Dagster instance that commands use."""
