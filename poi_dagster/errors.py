"""The exceptions that users are meant to read."""

import errno
from pathlib import Path

DISK_IS_FULL = "The disk is full; free some space (see `poi prune`) and run again: nothing finished was lost."


class PoiError(Exception):
    """A problem that the user can mend. The message is one line: the cause, then the mend."""


class DamagedFile(PoiError):
    """One of our own files is cut short or changed."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(f"{path} is damaged; delete it, and run again.")
        self.path = path


def is_disk_full(error: BaseException | None) -> bool:
    """Libraries wrap this error in their own types, and keep its words."""
    if error is None:
        return False
    words = ("No space left", "database or disk is full", "Disk quota exceeded")
    says_so = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(
        w in str(error) for w in words
    )
    return says_so or is_disk_full(error.__cause__ or error.__context__)
