"""Plumbing that every layer uses: safe files, the disk cache and progress."""
