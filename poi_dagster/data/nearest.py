"""Finds the nearest of some points. Importing SciPy's tree for this would take a tenth of a cold start."""

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python

Points = NDArray[np.float64]


class Nearest:
    def __init__(self, among: Points) -> None:
        # The middle half is compared, since a few far places would otherwise pick an axis that the rest do not vary on.
        spread = np.ptp(np.percentile(among, [25, 75], axis=0), axis=0) if len(among) else np.zeros(1)
        self._axis = int(spread.argmax())
        self._order = among[:, self._axis].argsort(kind="stable").astype(np.int32)
        self._points, self._among, self._along = among, among[self._order], among[self._order, self._axis]

    def __call__(self, points: Points, count: int) -> NDArray[np.int32]:
        """For each point, the row numbers of the `count` nearest, nearest first."""
        found = np.zeros((len(points), min(count, len(self._among))), np.int32)
        if found.size:
            starts, room = self._along.searchsorted(points[:, self._axis]), np.empty(found.shape[1])
            _fill(np.ascontiguousarray(points), self._among, self._axis, starts, room, found)
        return self._order[found]

    def may_differ(
        self, other: "Nearest", moved: NDArray[np.intp], points: Points, farthest: NDArray[np.int32]
    ) -> NDArray[np.bool_]:
        """For which points `other` may find other rows, or put ties in another order.

        It differs from this one in the `moved` rows. `farthest` is the last row that this one found for each point.
        """
        if other._axis != self._axis:
            return np.ones(len(points), bool)
        # Only what lies this near along the axis has a part in a search's result.
        along, reach = points[:, self._axis], np.linalg.norm(points - self._points[farthest], axis=1) + 1e-9
        changes = np.sort(np.append(self._points[moved, self._axis], other._points[moved, self._axis]))
        return changes.searchsorted(along - reach) < changes.searchsorted(along + reach, "right")


@called_from_python
def _fill(
    points: Points,
    among: Points,
    axis: int,
    starts: NDArray[np.intp],
    squares: Points,
    out: NDArray[np.int32],
) -> None:
    """`among` is sorted along the axis. A search goes outwards from its start, until the axis alone is too far."""
    for i in range(len(points)):
        for rank in range(len(squares)):
            squares[rank] = 1e300
        for step in range(len(among)):
            is_going = False
            for j in (starts[i] + step, starts[i] - 1 - step):
                if 0 <= j < len(among) and (among[j, axis] - points[i, axis]) ** 2 < squares[-1]:
                    x, y, z = (
                        among[j, 0] - points[i, 0],
                        among[j, 1] - points[i, 1],
                        among[j, 2] - points[i, 2],
                    )
                    square, rank, is_going = x * x + y * y + z * z, len(squares) - 1, True
                    if square < squares[rank]:
                        while rank and squares[rank - 1] > square:
                            squares[rank], out[i, rank], rank = squares[rank - 1], out[i, rank - 1], rank - 1
                        squares[rank], out[i, rank] = square, j
            if not is_going:
                break
