"""What a city receives while it is served: check-ins, feedback, corrections and requests to forget."""
