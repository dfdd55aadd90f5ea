"""All that only stored homes and models need. Nothing new is built on it."""
