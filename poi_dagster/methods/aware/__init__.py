"""AWARE: hotspot texts, behavioural priors and their prompts."""
