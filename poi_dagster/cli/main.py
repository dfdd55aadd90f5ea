"""The `poi` command."""

import atexit
import gc
import io
import logging
import os
import sys
from functools import cache

from poi_dagster.cli.commands import app
from poi_dagster.common.progress import log
from poi_dagster.errors import DISK_IS_FULL, MissingLibrary, PoiError, is_disk_full


@cache
def show_progress() -> None:
    progress = logging.StreamHandler(sys.stderr)
    progress.setLevel(logging.INFO)
    log.addHandler(progress)
    log.setLevel(logging.DEBUG)
    log.propagate = False


def prepare_process() -> None:
    """For each process that is this package's own."""
    for stream in (sys.stdout, sys.stderr):
        # Names come in any script, which the locale's encoding may lack.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    show_progress()
    # The libraries make a million objects that live to the end. Searching them would take a fifth of a command.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Pydantic would read every installed package's metadata, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # NumPy's matrices are small here, and its idle threads would spin on the cores that PyTorch needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main() -> None:
    prepare_process()
    try:
        app()
    except PoiError as error:
        sys.exit(f"Error: {' '.join(str(error).splitlines())}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {MissingLibrary('This command', error)}")
    except Exception as error:
        if is_disk_full(error):
            sys.exit(f"Error: {DISK_IS_FULL}")
        if isinstance(error, OSError):
            sys.exit(f"Error: {error}")
        raise
