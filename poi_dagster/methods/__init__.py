"""A folder a method, with its assets, settings, prompts and model."""
