"""Distances on the globe."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

EARTH_RADIUS_KM = 6371.0088


def to_points(latitude: ArrayLike, longitude: ArrayLike) -> NDArray[np.float64]:
    """Earth-centred x, y, z in km, which have no seam at the date line or the poles."""
    lat, lon = np.radians(latitude), np.radians(longitude)
    directions = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return EARTH_RADIUS_KM * np.stack(directions, axis=-1)


def distance_km(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """Great-circle distance between points made by `to_points`."""
    chord = np.sqrt(np.square(a - b).sum(axis=-1))
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS_KM), 1.0))
