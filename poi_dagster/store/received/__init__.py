"""What a city receives while it is served: check-ins, corrections and requests to forget."""
