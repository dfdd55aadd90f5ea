"""The generative stack that sid, AWARE and CoMaPOI share."""
