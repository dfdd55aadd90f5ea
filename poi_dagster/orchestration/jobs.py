"""The jobs."""

from collections.abc import Callable
from typing import Any

import dagster as dg
import yaml

from poi_dagster.assets.data import DATA
from poi_dagster.orchestration.columns import column_faults
from poi_dagster.orchestration.config import config_of
from poi_dagster.orchestration.history import show_current
from poi_dagster.orchestration.runner import Runner, chosen_methods
from poi_dagster.orchestration.steps import CITIES, CITY, logging_to
from poi_dagster.project import Project, open_home
from poi_dagster.resources.failures import plain_failures
from poi_dagster.settings.city import Settings, merged
from poi_dagster.store.building import Builder
from poi_dagster.store.plan import SOURCES
from poi_dagster.store.registration import changed_choices
from poi_dagster.store.releasing import REFRESHED

_ABLATIONS = dg.AssetSelection.key_prefixes("ablations")
retrain = dg.define_asset_job(
    "retrain",
    dg.AssetSelection.all() - _ABLATIONS - dg.AssetSelection.assets("latest_texts"),
    description="Builds every method of a city, from its source to its release. What is current is skipped.",
)
refresh = dg.define_asset_job(
    "refresh",
    dg.AssetSelection.assets(*REFRESHED).upstream() - dg.AssetSelection.assets(CITY),
    description="Takes in new check-ins and events and writes the missing texts. Split, ids and weights stay.",
)
ablate = dg.define_asset_job("ablate", _ABLATIONS, description="Runs a paper's ablation table.")


def configure_city_job(project: Project) -> dg.JobDefinition:
    def source(about: str) -> dg.Field:
        return dg.Field(dg.Noneable(str), is_required=False, description=f"{about} An empty text forgets it.")

    @dg.op(
        config_schema={
            "city": dg.Field(str, "mycity", description="Lower-case letters, digits, - and _."),
            "checkins": source(
                "A file, a folder or a database URL, as the machine that runs Dagster reaches it."
            ),
            "places": source("Names, addresses, categories or positions by place id."),
            "events": source("Dated events, as a table or iCalendar."),
            "like": dg.Field(
                dg.Noneable(str), is_required=False, description="Start from that city's choices."
            ),
            "settings": dg.Field(config_of(Settings), is_required=False, description="As in a config file."),
        }
    )
    def save_city(context: dg.OpExecutionContext) -> None:
        config, city = context.op_config, context.op_config["city"]
        files = {name: config[name] for name in SOURCES if config.get(name) is not None}
        with plain_failures(context.run), logging_to(context.log):
            home, changes = open_home(), merged(config.get("settings", {}), {"source": files})
            plan = project.plan(home, city, changed_choices(home, city, changes, config.get("like")))
            home.create()
            # The city keeps the choices that it had unless its data can be read under the new ones.
            Builder(plan, {}, column_faults).build_all(list(DATA))
            home.save_choices(city, plan.snapshot.choices)
        context.instance.add_dynamic_partitions(str(CITIES.name), [city])
        show_current(context.instance, plan)
        for note in (note for key in ("checkins", *DATA) for note in plan.require(key).manifest.notes):
            context.log.info(note)
        context.log.info(f"{city} now has:\n{yaml.safe_dump(plan.snapshot.choices)}")

    @dg.job(
        description="Registers a city, or changes its sources or settings, once its data has been read with them.",
        config={"ops": {"save_city": {"config": {"city": "mycity", "checkins": None, "settings": {}}}}},
    )
    def configure_city() -> None:
        save_city()

    return configure_city


def build_city_job(project: Project, job: Callable[[str], dg.JobDefinition]) -> dg.JobDefinition:
    method = dg.Enum("Method", list(map(dg.EnumValue, project.methods)))
    template: dict[str, Any] = {
        "city": "demo",
        "methods": ["frequent", "habit", "ranker"],
        "drop_the_rest": False,
    }

    @dg.op(
        config_schema={
            "city": str,
            "methods": dg.Field([method], is_required=False, description="By default, all."),
            "drop_the_rest": dg.Field(
                bool, False, description="Serve the results even if that takes stale methods out of service."
            ),
        }
    )
    def build_methods(context: dg.OpExecutionContext) -> None:
        config = context.op_config
        with plain_failures(context.run), logging_to(context.log):
            plan = project.plan(open_home(), config["city"])
            methods = chosen_methods(project, plan, config.get("methods"))
            with Runner(project, plan, context.instance, job, run_id=context.run.run_id).running() as runner:
                runner.adopt()
                runner.build_methods(methods, config["drop_the_rest"])
                runner.raise_failures()

    @dg.job(
        description="Builds the methods that you choose, as `poi run` does: each in a run of its own.",
        config={"ops": {"build_methods": {"config": template}}},
    )
    def build_city() -> None:
        build_methods()

    return build_city
