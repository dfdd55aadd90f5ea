"""The one exception that users are meant to read."""


class PoiError(Exception):
    """A problem that the user can mend. The message is one line: the cause, then the mend."""
