from poi_dagster.readers.layouts import simplified  # noqa: F401
