"""Where things are kept, and the one planner that decides what is stale."""
