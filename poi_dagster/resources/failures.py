"""Fails a step with the one line that its user needs."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.errors import DISK_IS_FULL, OPTIONS_ARE_SETTINGS, PoiError, is_disk_full

COMMAND_TAG = "poi/command"
"""Marks a run that the command line started. Its value names the lock that the command holds."""
QUIET: dict[str, Any] = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
"""Run config that keeps Dagster's own log off the terminal."""


@contextmanager
def forwarding(to: logging.Logger) -> Iterator[None]:
    """Within it, the package's log goes to a run's or a tick's."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            to.log(max(record.levelno, logging.INFO), record.getMessage())

    log.setLevel(logging.DEBUG)
    log.addHandler(handler := Forward())
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def reported(run: dg.DagsterRun | None, run_log: logging.Logger | None) -> Iterator[None]:
    """Within it, the package's log goes to the run's, and a user's error fails the step with no traceback."""
    if run is None or run_log is None:  # An asset's value is being loaded outside any run.
        yield
        return
    try:
        with forwarding(run_log):
            yield
    except PoiError as error:
        hint = f" {OPTIONS_ARE_SETTINGS}" * (" --" in str(error) and COMMAND_TAG not in run.tags)
        raise dg.Failure(f"{error}{hint}", allow_retries=False) from None
    except Exception as error:
        if is_disk_full(error):
            raise dg.Failure(DISK_IS_FULL, allow_retries=False) from None
        raise


def causes_of(failures: Iterable[dg.DagsterEvent]) -> dict[str, str]:
    """One line for each step's failure, by step. A step that was interrupted raises `KeyboardInterrupt`."""
    causes = {}
    for event in failures:
        failure, step = event.step_failure_data, str(event.step_key).partition(".")[0]
        if is_interruption(event):
            raise KeyboardInterrupt
        if failure.user_failure_data:
            causes[step] = str(failure.user_failure_data.description)
        elif error := failure.error and (failure.error.cause or failure.error):
            causes[step] = f"it raised {error.message.strip().splitlines()[0]}; `poi ui` has the traceback."
    return causes


def is_interruption(failure: dg.DagsterEvent) -> bool:
    return bool(failure.step_failure_data.error_source.value == "INTERRUPT")
