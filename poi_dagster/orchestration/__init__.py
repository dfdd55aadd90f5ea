"""Gives the graph to Dagster: its assets, jobs, schedules and sensors, and the runs that commands start."""
