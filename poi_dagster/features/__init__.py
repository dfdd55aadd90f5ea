"""Candidate places and their features for a query, strictly as of that query.

`pool` is what Python calls, and `table` lists every feature. The other modules are compiled by Numba.
"""
