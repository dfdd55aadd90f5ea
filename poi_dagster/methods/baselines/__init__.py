"""The methods that count and do not train."""
