"""The workers' settings. dagster-celery imports this module from their working folder."""

import os

broker_url = result_backend = os.environ["POI_BROKER_URL"]
# A run that a busy worker had taken in advance would wait for it, and be lost with its machine.
worker_disable_prefetch = True
# Each run gets a new process, with the present code and all of the GPU's memory.
worker_max_tasks_per_child = 1
# Celery would forget after a day that a run has started, and Dagster would then fail it.
result_expires = None
