"""What the ranker makes of a city's events: a small linear term on top of its network's scores."""
