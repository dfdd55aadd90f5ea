"""Where will this user go next, and why?"""

from poi_dagster.serving.next_places import NextPlaces
from poi_dagster.serving.results import Results

__all__ = ["NextPlaces", "Results"]
