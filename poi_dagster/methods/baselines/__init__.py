"""The methods to compare with: those that count, and the four sequential models of the papers' tables."""
