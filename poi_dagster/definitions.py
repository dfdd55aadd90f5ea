"""The Dagster project: assets, resources, jobs, schedules and sensors."""

import dagster as dg

from poi_dagster.orchestration.definitions import build_definitions

defs = build_definitions(executor=dg.in_process_executor)
