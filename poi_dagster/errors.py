"""The exceptions that users are meant to read."""

import errno
from pathlib import Path

DISK_IS_FULL = "The disk is full; free some space (see `poi prune`) and run again: nothing finished was lost."
OPTIONS_ARE_SETTINGS = (
    "(Each option is also a setting: --time-format is source.time_format, and --column A=B is "
    "source.columns.A.)"
)
"""Follows a message that names an option of `poi run`, where settings are given in another way."""


class PoiError(Exception):
    """A problem that the user can fix. The message is one line: the cause, then what to do."""


class BadField(PoiError):
    """A value that a caller gave. `path` leads to it, as in ("checkins", 3, "time")."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class NotFound(BadField):
    """What the caller named does not exist."""


class UnknownCity(NotFound):
    """It does not exist, or has no release."""


class UnknownUser(NotFound):
    """The city has no check-in of theirs, and none was given."""


class MissingLibrary(BadField):
    """This install lacks it, as the one for serving lacks PyTorch and Dagster."""

    def __init__(self, what: str, error: ModuleNotFoundError, *path: str | int) -> None:
        super().__init__(
            f"{what} needs the library {str(error.name).partition('.')[0]}, which is not installed; "
            "`pip install .` in the project's folder gives the full install.",
            *path,
        )


class DamagedFile(PoiError):
    """One of our own files is cut short or changed."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(f"{path} is damaged; delete it, and run again.")
        self.path = path


class StoreUnavailable(PoiError):
    """A city's record did not do as it was asked. Sending the same request again is safe."""


class DamagedRecord(StoreUnavailable):
    """A city's record is missing, damaged, or older than it was."""


def is_disk_full(error: BaseException | None) -> bool:
    """Libraries wrap this error in their own types, and keep its words."""
    if error is None:
        return False
    words = ("No space left", "database or disk is full", "Disk quota exceeded")
    says_so = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(
        w in str(error) for w in words
    )
    return says_so or is_disk_full(error.__cause__ or error.__context__)
