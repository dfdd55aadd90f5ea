"""The light methods: baselines, the ranker and fusion."""
