"""The assets that are not one method's own. They are plain functions; `orchestration` gives them to Dagster."""
