"""The `poi` command."""
