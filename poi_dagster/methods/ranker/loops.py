"""The steps of the network that are compiled, since NumPy would take several passes over the values for each."""

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, inlined

Floats = NDArray[np.float32]


@called_from_python
def silu(values: Floats, slopes: Floats) -> None:
    """Replaces each x by x times its sigmoid, and writes that function's slope there. Both arrays are flat."""
    one = np.float32(1)
    for i in range(len(values)):
        gate = one / (one + _exp(-values[i]))
        values[i] *= gate
        slopes[i] = gate + values[i] * (one - gate)


@called_from_python
def fill_inputs(
    features: NDArray[np.int16], rows: NDArray[np.int64], centre: Floats, scale: Floats, out: Floats
) -> None:
    """These rows of `features`, standardised."""
    for i in range(len(rows)):
        for k in range(len(centre)):
            out[i, k] = (np.float32(features[rows[i], k]) - centre[k]) * scale[k]


@inlined
def _exp(x: np.float32) -> np.float32:
    """Right to six digits, and several times as fast as a call, since a loop over it becomes vector instructions."""
    x = min(max(x, np.float32(-80)), np.float32(80))
    twos = np.floor(x * np.float32(1 / np.log(2)) + np.float32(0.5))
    rest, series = x - twos * np.float32(np.log(2)), np.float32(1)
    for term in range(6, 0, -1):
        series = np.float32(1) + series * rest * np.float32(1 / term)
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)
