"""Ours beside a peer, in one run. docs/results.md has the figures."""
