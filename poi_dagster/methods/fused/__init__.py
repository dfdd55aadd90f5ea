"""The ranker, with a vote from the other methods."""
