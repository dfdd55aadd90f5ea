"""Next-place recommendation as a Dagster project."""

import os
from typing import Any

from poi_dagster.common.version import VERSION

__version__ = VERSION

# These libraries report usage by default, and read the switch when they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ANONYMIZED_TELEMETRY", "False")
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
# Once glibc has seen a block this large freed, it keeps one array's memory for the next, with no page faults.
bytes(30 * 2**20)


def __getattr__(name: str) -> Any:
    """`train` brings in Dagster and the methods, so it is imported only when it is asked for."""
    if name != "train":
        raise AttributeError(f"module 'poi_dagster' has no attribute '{name}'")
    from poi_dagster.cli.notebook import train

    return train
