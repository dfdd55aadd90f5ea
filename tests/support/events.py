from datetime import datetime, timedelta

MONDAY = datetime(2024, 1, 8)


def event(hours, length=2, **fields):
    """It starts that long after the midnight of `checkins_from`, at the position of its place "a"."""
    start = MONDAY + timedelta(hours=hours)
    usual = {"title": "Gig", "category": "", "venue": "", "latitude": 64.1, "longitude": -21.9, "source": ""}
    return usual | {"start": start, "end": start + timedelta(hours=length), "published": MONDAY} | fields
