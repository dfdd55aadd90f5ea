"""What holds for an event wherever it comes from: a table, a calendar or a request."""

from datetime import datetime, timedelta

DEFAULT_LENGTH = timedelta(hours=3)
YEARS_AHEAD = 20
"""An event that ends later than this has a placeholder for its end."""
CANCELLED_TITLE = r"(?i)[\[(*]*cancell?ed(?:[\])*:]| [-–])|.*(?:[\[(]|[-–] )cancell?ed[\])]?$"


def end_of(start: datetime, start_is_day: bool, end: datetime | None, end_is_day: bool = False) -> datetime:
    """A day with no clock means the whole of it. An end that is missing, or the same as the start, is the usual one."""
    if end and (end := end + timedelta(days=end_is_day)) != start:
        return end
    return start + (timedelta(days=1) if start_is_day else DEFAULT_LENGTH)
