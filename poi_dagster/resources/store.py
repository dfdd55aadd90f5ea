"""The artifact store, as Dagster's IO manager."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import dagster as dg

from poi_dagster.project import current_project, open_home
from poi_dagster.resources.failures import reported
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import Built
from poi_dagster.store.plan import Plan
from poi_dagster.store.resuming import record_start, resumed

STORE, CITY_TAG = "store", "dagster/partition"
VERSIONS_TAG, LOCK_TAG, VARIANT_TAG = ".dagster/poi_versions", ".dagster/poi_lock", "poi/variant"
"""On a run: the versions of the sources that it read, the city's lock that it holds, and the variant that it builds."""
SIDE_RUN_TAG = "poi/side_run"
"""Marks a run that builds some of another's assets at the same time."""
CONFIG = {
    "choices": dg.Field(dg.Any, is_required=False, description="In place of the city's saved settings."),
    "versions": dg.Field(
        dg.Any, is_required=False, description="Of the sources, as an earlier run read them."
    ),
}


class CityStore(dg.IOManager):
    """Holds the run's plan, which says where each input is, and stores each output under its fingerprint."""

    def __init__(self, context: dg.InitResourceContext, held: ExitStack) -> None:
        assert context.run and context.instance
        self.run, self._instance, self.held = context.run, context.instance, held
        """`held` is let go when the run ends."""
        self._config = context.resource_config
        self._plan: Plan | None = None
        usual = "refresh" if self.run.job_name == "refresh" else "build"
        self._lock = "side_run" if SIDE_RUN_TAG in self.run.tags else usual

    def plan(self, city: str) -> Plan:
        """The first call waits for any other run of the city. The whole run then keeps to one plan."""
        if self._plan is None:
            home, lock = open_home(), self._lock
            with ExitStack() as held:
                held.enter_context(home.lock(city, lock))
                close_killed_runs(self._instance, city, lock)
                self._instance.add_run_tags(self.run.run_id, {LOCK_TAG: lock})
                held.callback(self._instance.add_run_tags, self.run.run_id, {LOCK_TAG: "released"})
                plan = current_project().plan(home, city, **self._config)
                if lock == "build" and "versions" not in self._config:
                    plan = resumed(plan, selected_keys(self.run))
                self._note_versions(plan)
                self.held.push(held.pop_all())
            self._plan = plan
        return self._plan

    def load_input(self, context: dg.InputContext) -> Artifact | None:
        with reported(self.run, context.log):
            return self.plan(context.partition_key).find(context.asset_key.to_user_string())

    def handle_output(self, context: dg.OutputContext, obj: Built | Artifact | None) -> None:
        """None stands for an asset that the city does not need, and an `Artifact` for one that was current."""
        if isinstance(obj, Built):
            with reported(self.run, context.log):
                obj.store(plan := self.plan(context.partition_key))
                if plan.graph[obj.ref.key].sources:
                    self._note_versions(plan)

    def _note_versions(self, plan: Plan) -> None:
        self._instance.add_run_tags(self.run.run_id, {VERSIONS_TAG: json.dumps(plan.versions)})
        if self._lock == "build":
            record_start(plan, resumable=VARIANT_TAG not in self.run.tags)


@dg.io_manager(CONFIG, "Artifacts by fingerprint, under POI_HOME or at POI_ARTIFACT_URL.")  # type: ignore[arg-type]
def store(context: dg.InitResourceContext) -> Iterator[CityStore]:
    with ExitStack() as held:
        yield CityStore(context, held)


def selected_keys(run: dg.DagsterRun) -> list[str]:
    """The declared assets that the run covers."""
    graph, chosen = current_project().graph, {key.to_user_string() for key in run.asset_selection or ()}
    steps = {key.replace("__", "/") for key in run.step_keys_to_execute or ()}
    return [key for key in graph if key in (chosen or steps or graph)]


def runs_holding(instance: dg.DagsterInstance, city: str, lock: str) -> Sequence[dg.DagsterRun]:
    statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    return instance.get_runs(dg.RunsFilter(statuses=statuses, tags={CITY_TAG: city, LOCK_TAG: lock}))


def close_killed_runs(instance: dg.DagsterInstance, city: str, lock: str) -> None:
    """Call it holding the lock. That dies with its process, so any run that still claims it was killed."""
    for run in runs_holding(instance, city, lock):
        instance.report_run_failed(run, "Its process was killed. The next run goes on from what it finished.")
