"""What the world-knowledge agent may look up."""

from typing import TYPE_CHECKING

import pandas as pd

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.settings.services import Web

if TYPE_CHECKING:
    from poi_dagster.services.evidence.web import WebEvidence


class Evidence:
    """A city's events and public holidays, and the web if the city has switched it on."""

    def archive(self, events: pd.DataFrame) -> Archive:
        return Archive(events)

    def web(self, settings: Web, cache: DiskCache, tally: Tally) -> "WebEvidence | None":
        if not settings.enabled:
            return None
        from poi_dagster.services.evidence.web import WebEvidence

        return WebEvidence(settings, cache, tally)
