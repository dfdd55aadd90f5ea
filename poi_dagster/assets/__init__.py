"""Every Dagster asset, a file for each subject. The work itself is in plain functions that they call.

A method's own assets need the three names below. docs/extending.md shows one.
"""

from poi_dagster.assets.storing import stored
from poi_dagster.resources.asset_graph import CITIES, STORE

__all__ = ["CITIES", "STORE", "stored"]
