"""What a run of the generative methods would cost, and whether this machine can do it."""
