"""Reads a city's artifacts back as the library's objects. Assets and serving load methods the same way."""
