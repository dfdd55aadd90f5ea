"""The assets' checks. An asset makes its own as it is built, so that what fails one is never stored.

Our jobs therefore select no check, and a run that stops early shows none as failed that never ran.
"""

import warnings
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import dagster as dg

from poi_dagster.resources.asset_graph import CITIES, STORE, AssetGraph
from poi_dagster.resources.store import store_of
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.releases import Releases
from poi_dagster.store.sources import RELEASE

CHECKS = "poi/checks"
"""In an asset's metadata: the names of its checks."""
DESCRIPTIONS = {
    "schema": "Each column is there, and holds values of its kind.",
    "published_counts": "A benchmark city's counts are within 5% of the published ones. It only warns.",
    "unique_ids": "No two places have the same semantic id.",
    "word_budget": "No text is longer than `aware.hotspots.words`.",
    "no_leak": "Nothing here was made from a check-in that came after its query.",
    "nothing_held": "No newer results are held back from service. It only warns.",
    "accuracy_holds": "The default method's recent HR@1 is not below that on its test split by more than the noise "
    "of both. It only warns.",
    "source_is_growing": "The latest check-in is no older than `monitoring.quiet_days`. It only warns.",
    "release_is_recent": "The served models are no older than `monitoring.release_days`. It only warns.",
}
WARNINGS = ("published_counts", "nothing_held", "accuracy_holds", "source_is_growing", "release_is_recent")
"""Any other check that fails keeps its asset from being stored."""
Faults = Mapping[str, list[str]]
"""What each check found at fault. One that passed has an empty list."""


def report_checks(context: Any, key: dg.AssetKey, city: str, found: Faults) -> None:
    for name, faults in found.items():
        evaluation = dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=name,
            partition=city,
            passed=not faults,
            severity=dg.AssetCheckSeverity.WARN if name in WARNINGS else dg.AssetCheckSeverity.ERROR,
            metadata={"at_fault": dg.MetadataValue.json(faults[:100])} if faults else {},
        )
        context.log_event(evaluation)


def held_back(releases: Releases) -> Faults:
    held = [release for release in releases.newer() if release.held][-1:]
    return {"nothing_held": [f"These results {reason}." for release in held for reason in release.held]}


def checks_of(graph: AssetGraph) -> dg.AssetsDefinition:
    """Declares them all. Executed by themselves, they repeat what they found, in one city or else in every one."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(name, asset=spec.key, description=DESCRIPTIONS[name], partitions_def=CITIES)
            for spec in graph.specs.values()
            for name in spec.metadata.get(CHECKS, ())
        ]

    @dg.multi_asset_check(
        name=graph.prefixed("poi_checks"), specs=specs, can_subset=True, required_resource_keys={STORE}
    )
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        store, step = store_of(context), context.op_execution_context
        cities = [step.partition_key] if step.has_partition_key else store.home.registered()
        for check, city in product(context.selected_asset_check_keys, cities):
            if (name := str(graph.name(check.asset_key))) == RELEASE:
                found = held_back(Releases(store.home, city))
            else:
                found = (
                    output.manifest.checks if isinstance(output := store.output(city, name), Artifact) else {}
                )
            report_checks(
                step, check.asset_key, city, {n: faults for n, faults in found.items() if n == check.name}
            )
        yield from step.consume_events()

    return checks
