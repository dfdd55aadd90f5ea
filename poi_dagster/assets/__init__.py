"""The Dagster graph, one module per group."""
