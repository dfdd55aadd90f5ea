"""What the agent can look up: a local archive, and the web."""
