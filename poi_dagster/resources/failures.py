"""Fails a step with the one line that its user needs."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.errors import DISK_IS_FULL, PoiError, is_disk_full
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.source import FILES, Source

COMMAND_TAG = "poi/command"
"""Marks a run that the command line started."""


@contextmanager
def reported(run: dg.DagsterRun, run_log: logging.Logger) -> Iterator[None]:
    """Within it, the package's log goes to the run's, and a user's error fails the step with no traceback."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.log(max(record.levelno, logging.INFO), record.getMessage())

    log.setLevel(logging.DEBUG)
    log.addHandler(handler := Forward())
    try:
        yield
    except PoiError as error:
        message = str(error) if COMMAND_TAG in run.tags else for_the_ui(str(error))
        raise dg.Failure(message, allow_retries=False) from None
    except Exception as error:
        if is_disk_full(error):
            raise dg.Failure(DISK_IS_FULL, allow_retries=False) from None
        raise
    finally:
        log.removeHandler(handler)


def for_the_ui(message: str) -> str:
    """Names the config of the job `configure_city` where the message names a command's option.

    >>> for_the_ui("Name it with --places-column name=HEADER, or give another with --places.")
    "Name it with configure_city's `settings.source.places_columns` name: HEADER, or give another with \
configure_city's `places`."
    """

    def config(match: re.Match[str]) -> str:
        name, pair = re.sub("column$", "columns", match[1].replace("-", "_")), match[2]
        if name in Source.model_fields and name not in FILES:
            name = f"settings.source.{name}"
        elif name in Settings.model_fields or name == "config":
            name = f"settings.{name}".removesuffix(".config")
        elif name not in (*FILES, "like"):
            return match[0]
        return f"configure_city's `{name}`" + (pair.replace("=", ": ") if pair else "")

    message = re.sub(r"(?:: )?`?poi run [\w-]+ (?=--)", " ", message)
    command = r"(: )?`?poi run\b(?: (?!builds|writes|rebuilds|another)[\w-]+)?`?"
    message = re.sub(command, lambda match: " " * bool(match[1]) + "the job build_city", message)
    return re.sub(r"(?<![\w-])--([a-z-]+)( \w+=)?", config, message)
