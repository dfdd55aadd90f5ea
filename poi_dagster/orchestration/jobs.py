"""The jobs."""

import dagster as dg
import yaml

from poi_dagster.assets.data import DATA
from poi_dagster.common.progress import log
from poi_dagster.orchestration.config import config_of
from poi_dagster.orchestration.history import CITIES, RELEASE
from poi_dagster.project import current_project, open_home
from poi_dagster.resources.failures import reported
from poi_dagster.settings.schema import Settings, merged
from poi_dagster.settings.source import FILES
from poi_dagster.store.building import trial_reading
from poi_dagster.store.received.forgotten import carry_over
from poi_dagster.store.registration import changed_choices
from poi_dagster.store.releases import REFRESHED

_RELEASE, _ABLATIONS = dg.AssetSelection.assets(RELEASE), dg.AssetSelection.key_prefixes("ablations")
retrain = dg.define_asset_job(
    "retrain",
    dg.AssetSelection.all() - _ABLATIONS - dg.AssetSelection.assets("latest_texts"),
    description="Builds every method of a city, from its source to its release. What is current is skipped.",
)
refresh = dg.define_asset_job(
    "refresh",
    dg.AssetSelection.assets(*REFRESHED).upstream() | _RELEASE,
    description="Takes in new check-ins and events and writes the missing texts. Split, ids and weights stay.",
)
promote = dg.define_asset_job(
    "promote",
    _RELEASE,
    config={"ops": {RELEASE: {"config": {"number": None}}}},
    description="Serves a release that is held back, or an earlier one.",
)
ablate = dg.define_asset_job(
    "ablate",
    _ABLATIONS,
    description="Makes a paper's ablation table. The sensor `continue_builds` starts a run for each variant first.",
)
build = dg.define_asset_job(
    "build",
    dg.AssetSelection.all(),
    description="Runs the part of the graph that a command, a schedule or a sensor has asked for.",
)
ASSET_JOBS = [retrain, refresh, promote, ablate, build]


def configure_city_job() -> dg.JobDefinition:
    def text(about: str) -> dg.Field:
        return dg.Field(dg.Noneable(str), is_required=False, description=about)

    project = current_project()
    sources = {
        "checkins": "A file, a folder or a database URL, as the machine that runs Dagster reaches it.",
        "places": "Names, addresses, categories or positions by place id.",
        "events": "Dated events, as a table or iCalendar.",
    }
    settings = config_of(Settings, project.settings)

    @dg.op(
        config_schema={
            "city": dg.Field(str, "mycity", description="Lower-case letters, digits, - and _."),
            **{name: text(f"{about} An empty text forgets it.") for name, about in sources.items()},
            "like": text("Start from that city's choices."),
            "settings": dg.Field(settings, is_required=False, description="As in a config file."),
        }
    )
    def save_city(context: dg.OpExecutionContext) -> None:
        config, city = context.op_config, context.op_config["city"]
        files = {name: config[name] for name in FILES if config.get(name) is not None}
        with reported(context.run, context.log):
            home, changes = open_home(), merged(config.get("settings", {}), {"source": files})
            plan = project.plan(home, city, changed_choices(home, city, changes, config.get("like")))
            # The city keeps the choices that it had unless its data can be read under the new ones.
            with trial_reading(plan, DATA) as read:
                for key in filter(read.has, plan.needs(DATA)):
                    for note in read.require(key).manifest.notes:
                        log.info("%s", note)
            if like := config.get("like"):
                carry_over(home, like, city)
            home.save_choices(city, plan.choices)
        context.instance.add_dynamic_partitions(str(CITIES.name), [city])
        context.log.info(f"{city} now has:\n{yaml.safe_dump(plan.choices)}")

    return dg.GraphDefinition("configure_city", node_defs=[save_city]).to_job(
        description="Registers a city, or changes its sources or settings, once its data can be read with them.",
        config={"ops": {"save_city": {"config": {"city": "mycity", "checkins": None, "settings": {}}}}},
    )


def build_city_job() -> dg.JobDefinition:
    project = current_project()
    method = dg.Enum("Method", list(map(dg.EnumValue, project.methods)))
    template = {"city": "demo", "methods": ["frequent", "habit", "ranker"], "hold": False}

    @dg.op(
        config_schema={
            "city": str,
            "methods": dg.Field([method], is_required=False, description="By default, all."),
            "hold": dg.Field(bool, False, description="Build and score them, and serve nothing."),
        }
    )
    def build_methods(context: dg.OpExecutionContext) -> None:
        config = context.op_config
        with reported(context.run, context.log):
            methods = project.chosen_methods(project.plan(open_home(), config["city"]), config.get("methods"))
        context.log.info(
            f"The sensor `continue_builds` now starts a run of the job `build` for {', '.join(methods)}. "
            "Follow it, or terminate it, under Runs."
        )

    return dg.GraphDefinition("build_city", node_defs=[build_methods]).to_job(
        description="Asks for a run that builds the methods you choose, as `poi run` does. It starts within seconds.",
        config={"ops": {"build_methods": {"config": template}}},
    )
