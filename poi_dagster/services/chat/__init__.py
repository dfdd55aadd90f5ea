"""Chat models: an OpenAI-compatible endpoint or a local Hugging Face model."""
