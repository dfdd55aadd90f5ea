"""Where a city's lineage starts: the city, each section of its settings, and each of its sources."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from poi_dagster.assets.config import config_of
from poi_dagster.assets.options import key_of
from poi_dagster.assets.storing import selected
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.resources.asset_graph import CITIES, STORE
from poi_dagster.resources.failures import reported
from poi_dagster.resources.metadata import metadata_of
from poi_dagster.resources.store import CITY_TAG, store_of
from poi_dagster.settings.schema import Choices, Settings, merged
from poi_dagster.settings.sections import sections
from poi_dagster.settings.source import FILES
from poi_dagster.store.configuring import configure
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import Dataset, follow, read_again
from poi_dagster.store.home import Home
from poi_dagster.store.resuming import resumed_sources
from poi_dagster.store.sources import CITY, SOURCES

_FILES = {
    "checkins": "A file, a folder or a database URL, as the machine that runs Dagster reaches it.",
    "places": "Names, addresses, categories or positions by place id.",
    "events": "Dated events, as a table or iCalendar.",
}
_FOR_COMMANDS = {
    "choices": dg.Field(dg.Any, is_required=False, description="For this run alone, in place of the city's."),
    "continued_by": dg.Field(
        [str], is_required=False, description="The assets that a later run builds from these."
    ),
}


def changes_config() -> dict[str, dg.Field]:
    """The config that adds a city or changes it. The city remembers it, once its data can be read with it."""

    def text(about: str) -> dg.Field:
        return dg.Field(dg.Noneable(str), is_required=False, description=about)

    settings = config_of(Settings, Settings.of_methods)
    return {
        **{name: text(f"{about} An empty text forgets it.") for name, about in _FILES.items()},
        "like": text("Start from that city's choices."),
        "settings": dg.Field(settings, is_required=False, description="As in a config file."),
    }


def save_changes(home: Home, city: str, config: Mapping[str, Any], datasets: Sequence[Dataset]) -> None:
    files = {name: config[name] for name in FILES if config.get(name) is not None}
    if files or config.get("settings") or config.get("like"):
        configure(
            home, city, merged(config.get("settings", {}), {"source": files}), config.get("like"), datasets
        )


def city_assets(datasets: Mapping[str, Dataset]) -> dg.AssetsDefinition:
    """One step gives them all. Each one's data version is a hash of its content, so only a real change shows."""
    about = {
        CITY: "The city's choices, and the settings that they come to. Its config adds or changes a city."
    }
    about |= {
        f"settings/{name}": _description(section) for name, section in sections(Settings()).items()
    } | SOURCES
    upstream = {key_of(f"datasets/{name}") for name, dataset in datasets.items() if dataset.upstream}

    @dg.multi_asset(
        name=CITY,
        outs={
            _output(name): dg.AssetOut(
                key=key_of(name),
                description=description,
                group_name="settings" if name.startswith("settings/") else "sources",
                io_manager_key=STORE,
                is_required=False,
            )
            for name, description in about.items()
        },
        deps=upstream,
        internal_asset_deps={
            _output(name): upstream if name == "sources/checkins" else set() for name in about
        },
        partitions_def=CITIES,
        can_subset=True,
        config_schema=changes_config() | _FOR_COMMANDS,
    )
    def city(context: dg.AssetExecutionContext) -> Iterator[dg.Output]:
        store, name, config = store_of(context), context.partition_key, context.op_execution_context.op_config
        context.instance.add_run_tags(context.run.run_id, {CITY_TAG: name})
        with reported(context.run, context.log), read_once():
            declared = read_again(datasets.values())
            save_changes(store.home, name, config, declared)
            now = Current.of(store.home, name, config.get("choices") or _choices(store.home, name, declared))
            store.use(name)
            kept = resumed_sources(now, [*selected(context), *config.get("continued_by", ())])
            for asset in (asset for asset in about if store.graph.key(asset) in context.selected_asset_keys):
                snapshot = kept.get(asset) or now.output(asset)
                assert snapshot
                yield dg.Output(
                    snapshot, _output(asset), metadata_of(snapshot), dg.DataVersion(snapshot.version)
                )

    return city


def _choices(home: Home, city: str, datasets: Sequence[Dataset]) -> Choices:
    is_declared = any(city in dataset.known_cities(home) for dataset in datasets)
    if city not in home.cities() and not is_declared:
        raise PoiError(
            f"{city} has no check-ins yet. Launch the job build_city for this partition, and in its Launchpad set "
            "`checkins` to the path of a file."
        )
    return follow(home, city, datasets)


def _output(name: str) -> str:
    return name.replace("/", "__")


def _description(section: Choices) -> str:
    return f"The settings under {', '.join(f'`{name}`' for name in section)} that the assets below it read."
