"""Where a city's database is. This is known without SQLAlchemy, which is slow to import."""

import os

from poi_dagster.store.home import Home

URL_VARIABLE, PASSWORD_VARIABLE = "POI_CHECKINS_URL", "POI_POSTGRES_PASSWORD"


class Location:
    def __init__(self, home: Home, city: str, local: bool = False) -> None:
        """With `local`, the one in the city's folder, whatever POI_CHECKINS_URL says."""
        self.home, self.city, folder = home, city, home.folder(city)
        self.url = None if local else os.environ.get(URL_VARIABLE)
        self.file, self._marker = folder / "received.sqlite", folder / "received-in-postgres"
        self.signal = folder / "received.signal"
        """Its time changes after each commit. It is far cheaper to look at than the database."""

    def is_unused(self) -> bool:
        """Whether the city has certainly received nothing."""
        return not (self.url or self.file.exists() or self._marker.exists())
