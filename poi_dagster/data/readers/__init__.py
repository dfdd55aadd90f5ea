"""Readers for the files that people bring: check-ins, places and events."""
