load_from:
  - python_module: poi_dagster.definitions
