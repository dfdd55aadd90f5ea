"""The Dagster project: assets, resources, jobs, schedules and sensors."""

import dagster as dg

from poi_dagster.assets import ablations, aware, city, comapoi, data, evaluation, generative, ranking, refresh
from poi_dagster.automation import JOBS, SCHEDULES, SENSORS
from poi_dagster.resources.services import Services

defs = dg.Definitions(
    assets=dg.load_assets_from_modules(
        [city, data, generative, aware, comapoi, ranking, evaluation, ablations, refresh]
    ),
    resources=vars(Services()),
    jobs=JOBS,
    schedules=SCHEDULES,
    sensors=SENSORS,
    # A process per step would import PyTorch forty times, and one city's steps would fight over the cores.
    executor=dg.in_process_executor,
)
