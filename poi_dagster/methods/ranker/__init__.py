"""Small listwise networks over engineered features."""
