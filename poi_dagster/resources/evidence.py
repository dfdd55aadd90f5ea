"""What the world-knowledge agent may look up."""

from typing import TYPE_CHECKING

import dagster as dg

from poi_dagster.planning.plan import Plan
from poi_dagster.progress import Tally

if TYPE_CHECKING:
    import pandas as pd

    from poi_dagster.aware.evidence.archive import Archive
    from poi_dagster.aware.evidence.web import WebEvidence


class EvidenceResource(dg.ConfigurableResource):
    """A city's events and public holidays, and the web if the city has switched it on."""

    def archive(self, events: "pd.DataFrame") -> "Archive":
        from poi_dagster.aware.evidence.archive import Archive

        return Archive(events)

    def web(self, plan: Plan, tally: Tally) -> "WebEvidence | None":
        if not plan.settings.web.enabled:
            return None
        from poi_dagster.aware.evidence.web import WebEvidence

        return WebEvidence(plan.settings.web, plan.home.cache("web"), tally)
