"""Where cities, artifacts and caches are kept."""

import dagster as dg

from poi_dagster.planning.home import Home


class StorageResource(dg.ConfigurableResource):
    """POI_HOME, with artifacts there or at POI_ARTIFACT_URL."""

    def home(self) -> Home:
        return Home()
