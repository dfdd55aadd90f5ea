"""What the UI shows of an asset. Dagster keeps all of it for good, so none of it may show a person."""

from typing import Any

import dagster as dg

from poi_dagster.evaluation.samples import shows_a_user
from poi_dagster.store.artifacts import MANIFEST, Artifact
from poi_dagster.store.current import Output
from poi_dagster.store.sources import Snapshot

FINGERPRINT, VERSION, VALUE = "fingerprint", "version", "value"


def metadata_of(output: Output) -> dict[str, Any]:
    """The IO manager finds the output again by it."""
    if isinstance(output, Snapshot):
        return {VALUE: dg.MetadataValue.json(output.value), VERSION: output.version}
    manifest, origin = (artifact := output.resolved()).manifest, artifact.ref
    facts = manifest.facts | ({"notes": manifest.notes} if manifest.notes else {})
    shown = {name: dg.MetadataValue.json(v) if isinstance(v, dict | list) else v for name, v in facts.items()}
    if "rows" in shown:
        shown["dagster/partition_row_count"] = shown.pop("rows")
    if origin != output.ref:
        shown["same_as"] = f"{origin.key} of {origin.city}"
    shown |= {title: _preview(artifact, title, text) for title, text in manifest.previews.items()}
    return shown | {FINGERPRINT: output.ref.fingerprint, "seconds": round(manifest.seconds, 2)}


def _preview(artifact: Artifact, title: str, markdown: str) -> dg.MetadataValue:
    """A sample of one person's texts stays in the store, where `poi forget` can erase it."""
    return (
        dg.MetadataValue.path(artifact.path / MANIFEST)
        if shows_a_user(title, markdown)
        else dg.MetadataValue.md(markdown)
    )
