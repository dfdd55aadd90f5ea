"""The hotspot text (w in AWARE's Eq. 1), and the writer that needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.words import counted, plain, within_budget
from poi_dagster.methods.aware.anchor import Anchor, Subject, anchor_of, city_anchor
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.evidence.source import Source

EVENTS_NAMED = 3


@dataclass(frozen=True)
class Hotspot:
    text: str
    writer: str
    sources: list[Source]
    interests: list[str]
    """The categories that the text expects next."""
    transcript: str = ""
    """What the agent called and was shown, and what the verifier dropped and why."""


NO_HOTSPOT = Hotspot("", "none", [], [])


class RulesWriter:
    """States the anchor and the archive's evidence in fixed sentences."""

    name = "rules"
    """What a text is marked with, if it is written as asked."""

    def __init__(self, settings: Hotspots, archive: Archive) -> None:
        self.settings, self.archive = settings, archive

    def write_all(self, subjects: Sequence[Subject]) -> list[Hotspot]:
        return [self.write(subject) for subject in subjects]

    def write(self, subject: Subject) -> Hotspot:
        if self.settings.knowledge == "none":
            return NO_HOTSPOT
        subject, anchor = self.anchored(subject)
        sources = self.evidence(subject, anchor) if self.settings.retrieves else []
        local = [source for source in sources if source.latitude is not None]
        sentences = [*anchor.sentences, *(_event_sentence(source, anchor) for source in local[:EVENTS_NAMED])]
        if more := len(local[EVENTS_NAMED:]):
            sentences.append(
                f"The archive lists at least {counted(more, 'more event')} in the region within 30 days."
            )
        sentences += [f"{s.start:%d %B}: {plain(s.title)}." for s in sources if s.latitude is None]
        return Hotspot(
            within_budget(" ".join(sentences), self.settings.words), "rules", sources, anchor.interests
        )

    def evidence(self, subject: Subject, anchor: Anchor) -> list[Source]:
        """All of the archive that the text may draw on."""
        return self.archive.around(subject.now, anchor.points, anchor.country)

    def anchored(self, subject: Subject) -> tuple[Subject, Anchor]:
        if self.settings.knowledge == "impersonal":
            return replace(subject, history=subject.history[:0]), city_anchor(subject.catalog, [])
        return subject, anchor_of(subject)


def _event_sentence(source: Source, anchor: Anchor) -> str:
    km = distance_km(to_points(source.latitude or 0, source.longitude or 0), anchor.points).min()
    venue = f" at {plain(source.venue)}" if source.venue else ""
    nearness = f", {km:.1f} km from one of their places" if anchor.interests else ""
    return f"{source.start:%A %d %B}: {plain(source.title)}{venue}{nearness}."
