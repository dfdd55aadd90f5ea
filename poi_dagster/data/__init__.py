"""Check-ins, from a file to the queries that every method answers."""
