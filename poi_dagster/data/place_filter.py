"""Which places an answer may hold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class PlaceFilter:
    """The default allows every place, as the papers' protocols do. Masks have one value per catalog place."""

    guarded: bool = False
    """An app's rules. No place is closed, and none that is new to the user is private or of a withheld `Kind`."""
    new: bool = False
    """Only places that the user has not been to."""
    wanted: NDArray[np.bool_] | None = None
    """Only these: what the caller's category, distance and lists leave."""
    public_today: NDArray[np.bool_] | None = None
    """When serving, which places are public by everything known, and not only by the query's past."""

    without: int = -1
    """One place to leave out: where the user is."""
    new_share: float = 0.0
    """At least this share of the answer is places that the user has not been to."""
    named: NDArray[np.bool_] | None = None
    """The places whose kind the caller has named, so that it is not withheld."""
    variety: float = 1.0
    """How much of the usual variety a guarded list of new places gets."""

    @property
    def narrows(self) -> bool:
        """Whether the caller has asked for less than the user's usual list."""
        return self.new or self.wanted is not None
