"""A trial: two methods or releases that share a city's users. It is one entry of the city's record."""

import secrets
from hashlib import blake2b
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from poi_dagster.store.record import Session

TRIAL, PROMOTED_METHOD = "running_trial", "promoted_method"
"""Entries of the record. The second is the default method, where that is not left to validation."""
LETTERS = ("A", "B")


class Side(BaseModel):
    model_config = ConfigDict(frozen=True)

    release: int
    """Whose models answer, until the trial ends."""
    method: str | None = None
    """With none, that release's default for each question."""

    @property
    def name(self) -> str:
        """As it is written in a command."""
        return self.method or str(self.release)

    def __str__(self) -> str:
        return self.method or f"release {self.release}"


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True)

    sides: tuple[Side, Side]
    share: float
    """Of the users, for the second side."""
    started: float
    since: float
    """Check-ins after this count. It is `started`, unless the city is a replay of the past."""
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    """So that who was together in one trial says nothing of the next."""

    @property
    def shares(self) -> tuple[float, float]:
        return 1 - self.share, self.share

    @property
    def releases(self) -> set[int]:
        return {side.release for side in self.sides}

    def side_of(self, user_id: str) -> int:
        """0 or 1. It is the same in every process, on every machine."""
        hashed = blake2b(user_id.encode(errors="replace"), digest_size=8, key=self.salt.encode())
        return int(int.from_bytes(hashed.digest()) < self.share * 2**64)

    def described(self) -> list[dict[str, Any]]:
        """For users, and so without the salt."""
        each = zip(LETTERS, self.sides, self.shares, strict=True)
        return [{"side": letter, **side.model_dump(), "share": share} for letter, side, share in each]

    def __str__(self) -> str:
        return " against ".join(map(str, self.sides))


def trial_of(session: Session) -> Trial | None:
    return (stored := session.get(TRIAL)) and Trial.model_validate(stored)


def restore_trial(session: Session, entries: dict[str, Any], is_empty: bool) -> None:
    """Takes both entries out of a backup's, and puts back what still holds.

    A trial that has ended stays so, since its users have been mixed meanwhile. A later one ends, as in a rollback.
    """
    trial = entries.pop(TRIAL, None)
    session.put(TRIAL, trial if is_empty or trial == session.get(TRIAL) else None)
    session.put(PROMOTED_METHOD, entries.pop(PROMOTED_METHOD, None))
