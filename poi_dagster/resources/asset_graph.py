"""Our assets as one graph: their names without the key prefix, and which of them a method needs."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import dagster as dg

from poi_dagster.methods.registry import Methods
from poi_dagster.store.current import Current
from poi_dagster.store.sources import CITY, RELEASE

CITIES = dg.DynamicPartitionsDefinition(name="city")
"""The partitions of every asset: one for each city."""
STORE = "poi_store"
"""The key of the IO manager."""
OPTIONAL_INPUTS = "poi/optional_inputs"
"""In an asset's metadata: the inputs that it reads if they are current, and does without if not."""
DATA = ("trajectories", "queries", "poi_catalog", "events")
"""Once these are built, a city's sources are known to be readable."""
SUMMARIES = ("leaderboard", "report", RELEASE)


class AssetGraph:
    def __init__(
        self, assets: Sequence[dg.AssetsDefinition], methods: Methods, prefix: Sequence[str]
    ) -> None:
        self.assets, self.methods, self.prefix = assets, methods, list(prefix)
        self.specs = {
            "/".join(key.path[len(prefix) :]): asset.get_asset_spec(key)
            for asset in assets
            for key in asset.keys
        }
        """By name. Each comes after its inputs."""
        self._names = {spec.key: name for name, spec in self.specs.items()}

    def key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, *name.split("/")])

    def name(self, key: dg.AssetKey) -> str | None:
        """None for another project's asset."""
        return self._names.get(key)

    def prefixed(self, name: str) -> str:
        """The name of one of our jobs or steps."""
        return "_".join([*self.prefix, name])

    @cached_property
    def code_versions(self) -> dict[str, str]:
        return {name: spec.code_version or "" for name, spec in self.specs.items()}

    def optional_inputs(self, name: str) -> list[str]:
        return list(self.specs[name].metadata.get(OPTIONAL_INPUTS, ()))

    def inputs(self, name: str) -> list[str]:
        """Those that it cannot do without."""
        named = filter(None, (self.name(dep.asset_key) for dep in self.specs[name].deps))
        return [one for one in named if one not in self.optional_inputs(name)]

    def needed_for(self, targets: Iterable[str]) -> list[str]:
        """The targets and all that they cannot do without, inputs first."""
        needed, waiting = set[str](), [CITY, *targets]
        for name in waiting:
            if name not in needed:
                needed.add(name)
                waiting += self.inputs(name)
        return [name for name in self.specs if name in needed]

    def for_methods(self, methods: Iterable[str]) -> list[str]:
        """What a run of these methods covers, from the sources to the release."""
        return self.needed_for([*(f"metrics/{method}" for method in methods), "events", *SUMMARIES])

    def beside_release(self, *targets: str) -> list[str]:
        """What assets that read the release in service need. The release itself is not built for them."""
        inputs = (name for target in targets for name in self.inputs(target) if name != RELEASE)
        return list(dict.fromkeys([*self.needed_for(inputs), *targets]))

    def stale(self, current: Current, names: Iterable[str]) -> list[str]:
        """Those of the assets that a run of them all may have to build. It builds fewer if one comes out as it was."""
        stale: list[str] = []
        for name in (name for name in names if name != RELEASE and not name.startswith("datasets/")):
            if not current.output(name) or {*self.inputs(name), *self.optional_inputs(name)} & {*stale}:
                stale.append(name)
        return stale

    def without(self, names: Sequence[str], failed: Iterable[str]) -> list[str]:
        """Those that can be built although the `failed` ones cannot, less any that only a lost method would use."""
        lost = set(failed)
        possible = [name for name in names if not lost.intersection(self.needed_for([name]))]
        results = [name for name in possible if name.startswith("metrics/") or name in (*SUMMARIES, "events")]
        return [name for name in self.needed_for(results) if name in possible]
