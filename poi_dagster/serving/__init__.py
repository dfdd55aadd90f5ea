"""Where will this user go next, and why?"""

from poi_dagster.serving.next_places import NextPlaces

__all__ = ["NextPlaces"]
