"""The artifact store, as Dagster's IO manager.

An asset's materialization says which stored version it is. An input is the one that its run made, or else the latest.
"""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_origin

import dagster as dg
import pandas as pd
from pydantic import TypeAdapter

from poi_dagster.errors import PoiError
from poi_dagster.methods.guarded import Data
from poi_dagster.resources.asset_graph import STORE, AssetGraph
from poi_dagster.resources.failures import reported
from poi_dagster.resources.metadata import FINGERPRINT, VALUE, VERSION, metadata_of
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Settings, merged
from poi_dagster.settings.sections import as_settings
from poi_dagster.store.artifacts import ARRAYS, TABLE, Artifact, Ref
from poi_dagster.store.building import AssetOutput, Build, Recipe, stored_or_built
from poi_dagster.store.current import EXTERNAL, Current, Output
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.sources import CITY, RELEASE, City, Snapshot, is_snapshot
from poi_dagster.store.splits import Splits

CITY_TAG, CONTINUES_TAG = "poi/city", "poi/continues"
"""On a run of ours: its city, and the earlier runs whose outputs it goes on from, with commas between."""
RETRY_TAG = "dagster/retry_strategy"
PERSONAL, SHARED_BY = "poi/personal", "poi/shared_by"
"""In an asset's metadata. `Manifest` and `Recipe` explain them."""
MOST_ROWS_SHARED = 2_000_000
"""In a larger city, a step should not have to hold the indexes that only an earlier one needed."""
_RECORDS_SEARCHED = 200


class ArtifactStore(dg.IOManager):
    """One process's, for one run.

    Args:
        given: Outputs by city and asset, which take the place of the latest.
    """

    def __init__(
        self,
        graph: AssetGraph,
        context: dg.InitResourceContext,
        locks: ExitStack,
        given: Mapping[tuple[str, str], Output] = {},
    ) -> None:
        self.graph, self.instance, self.run, self._locks = graph, context.instance, context.run, locks
        self.methods: list[str] | None = (context.resource_config or {}).get("methods")
        """The only ones that the run builds, if its config names any."""
        self._outputs: dict[tuple[str, str], Output | None] = dict(given)
        self._cities: set[str] = set()
        self._splits: dict[str, Splits] = {}

    @cached_property
    def home(self) -> Home:
        return open_home()

    def load_input(self, context: dg.InputContext) -> Any:
        name, kind = str(self.graph.name(context.asset_key)), context.dagster_type.typing_type
        cities = list(context.asset_partition_keys)
        with reported(self.run, context.log if self.run else None):
            if context.has_partition_key and cities == [context.partition_key]:
                self.use(cities[0])
                return self._value(name, self.require(cities[0], name), kind)
            # An asset that reads several cities gets those that have been built.
            is_joined = kind is pd.DataFrame
            found = {city: output for city in cities if (output := self.output(city, name))}
            values = {
                city: self._value(name, one, pd.DataFrame if is_joined else Any)
                for city, one in found.items()
            }
            if is_joined and not values:
                raise PoiError(f"No city has {name} yet; materialize it first.")
            return (
                pd.concat(values, names=["city"]).reset_index("city").reset_index(drop=True)
                if is_joined
                else values
            )

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        name, city = str(self.graph.name(context.asset_key)), context.partition_key
        if not isinstance(obj, Artifact | Snapshot):
            with reported(self.run, context.log):
                obj, _ = stored_or_built(self.build(city, name), partial(_saved, obj))
            context.add_output_metadata(metadata_of(obj))
        self._outputs[city, name] = obj

    def use(self, city: str) -> None:
        """Keeps a user from being erased, and the city from being pruned, while this process works on it."""
        if self.run and city not in self._cities:
            self._locks.enter_context(self.home.in_use(city, self.run.run_id))
            self._cities.add(city)
            # A retry from the failure would give up on all that is below a skipped asset, the release too.
            if self.instance and self.instance.run_retries_enabled and RETRY_TAG not in self.run.tags:
                self.instance.add_run_tags(self.run.run_id, {RETRY_TAG: "ALL_STEPS"})

    def output(self, city: str, name: str) -> Output | None:
        if (city, name) not in self._outputs:
            run, runs = self.run, []
            if run:
                runs = [
                    run.run_id,
                    run.parent_run_id,
                    run.root_run_id,
                    *run.tags.get(CONTINUES_TAG, "").split(","),
                ]
            assert self.instance
            self._outputs[city, name] = materialized(
                self.instance, self.home, self.graph, city, name, list(filter(None, runs))
            )
        return self._outputs[city, name]

    def require(self, city: str, name: str) -> Output:
        if found := self.output(city, name):
            return found
        raise PoiError(
            f"{name} has not been built for {city}, or has been pruned since; materialize it first."
        )

    def current(self, city: str, services: Mapping[str, Any] = {}) -> Current:
        """The stored assets that were made from this run's settings and check-ins."""
        about = self._value(CITY, self.require(city, CITY), City)
        return Current(
            self.home, about, partial(self.output, city), self.graph.code_versions, services=services
        )

    def build(self, city: str, name: str, services: Mapping[str, Any] = {}) -> Build:
        """The asset, as this run's versions of its inputs would make it."""
        self.use(city)
        spec, optional = self.graph.specs[name], self.graph.optional_inputs(name)
        inputs = {one: self.require(city, one) for one in self.graph.inputs(name) if one != RELEASE}
        live = [*optional, *{RELEASE}.intersection(self.graph.inputs(name))]
        current = self.current(city) if live else None
        versions = {one: output.version for one, output in inputs.items()} | {
            one: current.version(one) for one in live if current
        }
        for key in (dep.asset_key for dep in spec.deps if not self.graph.name(dep.asset_key)):
            versions[f"{EXTERNAL}{key.to_user_string()}"] = self._external_version(key)
        settings: dict[str, Any] = {}
        for one, output in inputs.items():
            if isinstance(output, Snapshot) and (one == CITY or one.startswith("settings/")):
                settings = merged(settings, output.value["settings"] if one == CITY else output.value)
        recipe = Recipe(
            city,
            name,
            spec.code_version or "",
            versions,
            {one: output.resolved() for one, output in inputs.items() if isinstance(output, Artifact)},
            personal=spec.metadata.get(PERSONAL, {}),
            shared_by=spec.metadata.get(SHARED_BY, ()),
        )
        return Build(self.home, recipe, as_settings(settings), services)

    def _value(self, name: str, output: Output, kind: Any) -> Any:
        """The output, as the type that the parameter is annotated with."""
        if isinstance(output, Snapshot):
            if not name.startswith("settings/"):
                return TypeAdapter(kind).validate_python(output.value)
            settings = as_settings(output.value)
            is_group = isinstance(kind, type) and issubclass(kind, Section) and kind is not Settings
            return getattr(settings, name.removeprefix("settings/")) if is_group else settings
        artifact = output.resolved()
        if kind in (Splits, Data) or (name == "splits" and kind is Any):
            return self._splits_of(artifact) if kind is Splits else Data(self._splits_of(artifact))
        if kind is Path:
            return artifact.folder
        if kind is pd.DataFrame or (kind is Any and TABLE in artifact.manifest.files):
            if TABLE not in artifact.manifest.files:
                raise PoiError(f"{artifact.ref.city}'s {name} is not a table; annotate it as a Path.")
            return artifact.table()
        if dict in (kind, get_origin(kind)) or (kind is Any and ARRAYS in artifact.manifest.files):
            return artifact.arrays()
        return artifact.folder if kind is Any else artifact

    def _splits_of(self, artifact: Artifact) -> Splits:
        """A process's steps share them, since their indexes take longer to build than a baseline takes to answer."""
        splits = self._splits.get(artifact.version) or Splits(
            lambda key: artifact.input(key).table(), as_settings(artifact.facts["settings"])
        )
        self._splits = {artifact.version: splits} if artifact.facts["checkins"] <= MOST_ROWS_SHARED else {}
        return splits

    def _external_version(self, key: dg.AssetKey) -> str | None:
        assert self.instance
        records = self.instance.fetch_materializations(key, 1).records
        event = records[0].asset_materialization if records else None
        return event and str((event.tags or {}).get("dagster/data_version", records[0].storage_id))


def materialized(
    instance: dg.DagsterInstance,
    home: Home,
    graph: AssetGraph,
    city: str,
    name: str,
    run_ids: Collection[str],
    or_latest: bool = True,
) -> Output | None:
    """What one of these runs made of the asset, if the store still has it."""
    fetch = partial(instance.fetch_materializations, dg.AssetRecordsFilter(graph.key(name), [city]))
    records = fetch(1).records
    if records and run_ids and records[0].run_id not in run_ids:
        own = [record for record in fetch(_RECORDS_SEARCHED).records if record.run_id in run_ids]
        records = own or (records if or_latest else [])
    if not records or not (event := records[0].asset_materialization):
        return None
    found: dict[str, Any] = {key: entry.value for key, entry in event.metadata.items()}
    if "problem" in found:
        raise PoiError(found["problem"])
    if is_snapshot(name):
        return Snapshot(found[VERSION], found[VALUE]) if VALUE in found else None
    ref = Ref(city, name, found.get(FINGERPRINT, "none"))
    return home.store.require(ref) if home.store.manifest(ref) else None


def store_for(graph: AssetGraph, given: Mapping[tuple[str, str], Output] = {}) -> dg.IOManagerDefinition:
    method = dg.Enum(graph.prefixed("poi_method"), list(map(dg.EnumValue, graph.methods)))
    config = {
        "methods": dg.Field([method], is_required=False, description="The run skips all others' assets.")
    }

    @dg.io_manager(  # type: ignore[arg-type]
        config_schema=config, description="Artifacts by fingerprint, under POI_HOME or at POI_ARTIFACT_URL."
    )
    def poi_store(context: dg.InitResourceContext) -> Iterator[ArtifactStore]:
        with ExitStack() as locks:
            yield ArtifactStore(graph, context, locks, given)

    return poi_store


def store_of(context: Any) -> ArtifactStore:
    return getattr(context.resources, STORE)


def _saved(value: Any, build: Build) -> AssetOutput:
    """What a plain asset returned."""
    if isinstance(value, pd.DataFrame):
        return AssetOutput(value)
    if isinstance(value, dict):
        from safetensors.numpy import save_file

        save_file(value, build.out / ARRAYS)
    elif isinstance(value, Path):
        copy: Callable[..., Any] = (
            partial(shutil.copytree, dirs_exist_ok=True) if value.is_dir() else shutil.copy
        )
        copy(value, build.out)
    else:
        raise PoiError(
            f"{build.recipe.key} returned a {type(value).__name__}, which is not stored; return a DataFrame, a dict "
            "of NumPy arrays, or the Path of a file or folder."
        )
    return AssetOutput()
