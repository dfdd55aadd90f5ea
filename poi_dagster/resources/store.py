"""The artifact store, as Dagster's IO manager."""

from collections.abc import Iterator
from contextlib import ExitStack

import dagster as dg

from poi_dagster.project import Project, open_home
from poi_dagster.resources.failures import plain_failures
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import Built, store_built
from poi_dagster.store.plan import Plan, Snapshot
from poi_dagster.store.pruning import remove_refreshes
from poi_dagster.store.releasing import offer, serve_refresh
from poi_dagster.store.snapshots import Snapshots

SNAPSHOT_TAG = "poi/snapshot"
"""Several runs that make up one command share the snapshot that this tag names."""


class CityStore(dg.IOManager):
    """Loads each input at the fingerprint that the run's plan gives it, and stores each output under its own."""

    def __init__(self, project: Project, run: dg.DagsterRun, held: ExitStack) -> None:
        self.project, self.run, self._held = project, run, held
        self.run_id = run.tags.get(SNAPSHOT_TAG, run.run_id)
        self._plans: dict[str, Plan] = {}

    @property
    def cause(self) -> str:
        """What a release says that it came from."""
        return "schedule" if "dagster/schedule_name" in self.run.tags else "run"

    def plan(self, city: str) -> Plan:
        """The first call waits for any other run of the city, and takes the snapshot that the whole run keeps to."""
        if city not in self._plans:
            home = open_home()
            home.create()
            snapshots = Snapshots(home, city)
            with ExitStack() as held:
                held.enter_context(snapshots.alive(self.run.run_id))
                # A refresh trains nothing, so it need not wait for hours of training.
                held.enter_context(home.lock(city, "refresh" if self.run.job_name == "refresh" else "build"))
                snapshot = snapshots.load(self.run_id) or Snapshot.take(home, city)
                snapshots.save(self.run_id, snapshot)
                self._held.push(held.pop_all())
            self._plans[city] = Plan(self.project.graph, home, city, snapshot)
        return self._plans[city]

    def load_input(self, context: dg.InputContext) -> Artifact | None:
        with plain_failures(self.run):
            return self.plan(context.partition_key).find(context.asset_key.to_user_string())

    def handle_output(self, context: dg.OutputContext, obj: Built | Artifact | None) -> None:
        """None stands for an asset that the city does not need, and an `Artifact` for one that was current."""
        if obj is None:
            return
        with plain_failures(self.run):
            plan = self.plan(context.partition_key)
            served_as = plan.graph[obj.ref.key].served_as
            if isinstance(obj, Built):
                store_built(plan, obj)
                # Reading a source may have shown that it changed after the snapshot.
                Snapshots(plan.home, plan.city).save(self.run_id, plan.snapshot)
                if served_as == "results":
                    # Results go into service as soon as nothing would be lost, without waiting for slower methods.
                    offer(plan, self.run_id, self.cause)
            if served_as == "refresh":
                remove_refreshes(plan.graph, plan.home, plan.city, serve_refresh(plan, self.run_id))


def store_io_manager(project: Project) -> dg.IOManagerDefinition:
    @dg.io_manager(description="Artifacts by fingerprint, under POI_HOME or at POI_ARTIFACT_URL.")  # type: ignore[arg-type]
    def store(context: dg.InitResourceContext) -> Iterator[CityStore]:
        assert context.run
        with ExitStack() as held:
            yield CityStore(project, context.run, held)

    return store
