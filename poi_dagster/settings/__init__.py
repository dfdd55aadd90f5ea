"""What a city remembers, and the presets behind it."""
