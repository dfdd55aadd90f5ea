"""Compiled code behind the features. Work per query is bounded, so total cost is linear in queries."""
