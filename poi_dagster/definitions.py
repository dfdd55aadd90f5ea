"""The Dagster project: assets, resources, jobs, schedules and sensors."""

from poi_dagster.orchestration.definitions import build_definitions

defs = build_definitions()
