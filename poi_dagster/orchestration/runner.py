"""Builds a city's methods one after another, each in a Dagster run of its own, so that one's failure stops no other."""

import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field

import dagster as dg

from poi_dagster.assets.data import DATA
from poi_dagster.assets.results import SUMMARY
from poi_dagster.checkins.questions import questions_of
from poi_dagster.common.progress import log
from poi_dagster.errors import DISK_IS_FULL, PoiError
from poi_dagster.orchestration.history import close_dead_runs, show_current
from poi_dagster.orchestration.preflight import check_machine, unreachable_models
from poi_dagster.orchestration.steps import CITIES, asset_key
from poi_dagster.project import Project
from poi_dagster.resources.store import SNAPSHOT_TAG
from poi_dagster.store.plan import Plan
from poi_dagster.store.pruning import disk_budget, keep_within_budget
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import offer, scored_methods
from poi_dagster.store.snapshots import Snapshots


@dataclass
class Runner:
    """Use it through `running`.

    Args:
        project: The methods.
        plan: The city. Every run keeps to its snapshot.
        instance: Where the runs are recorded.
        job: Gives a job by its name.
        tags: For each run.
        run_id: Names the snapshot.
    """

    project: Project
    plan: Plan
    instance: dg.DagsterInstance
    job: Callable[[str], dg.JobDefinition]
    tags: dict[str, str] = field(default_factory=dict)
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by asset."""

    @contextmanager
    def running(self, lock: str = "command") -> Iterator["Runner"]:
        home, city = self.plan.home, self.plan.city
        disk_budget()  # A mistake in it is found before the training, not after.
        snapshots = Snapshots(home, city)
        with home.lock(city, lock):
            try:
                with snapshots.alive(self.run_id):
                    self.plan.look_again()
                    close_dead_runs(self.instance, home, city)
                    snapshots.save(self.run_id, self.plan.snapshot)
                    self.instance.add_dynamic_partitions(str(CITIES.name), [city])
                    yield self
            finally:
                snapshots.remove(self.run_id)
                if city not in home.cities():
                    self.instance.delete_dynamic_partition(str(CITIES.name), city)

    def adopt(self) -> None:
        """Reads the sources, and only then saves the plan's choices: a city never forgets a good file for a bad one."""
        self.require(list(DATA))
        self.plan.home.save_choices(self.plan.city, self.plan.snapshot.choices)
        self.tell("checkins", "events", "trajectories", "queries")

    def build_methods(self, methods: list[str], may_drop: bool) -> bool:
        """Builds them and the summary, and says what is served. Returns whether that is these results."""
        plan = self.plan
        self._check_before_training(methods)
        for key in plan.needs(f"metrics/{method}" for method in methods):
            if plan.is_unfinished(key):
                self.materialize([key])
        for method in methods:
            self._build_method(method)
        served = Releases(plan.home, plan.city).served_or_latest()
        for method in self.project.possible_methods(plan):
            if served and method in served.methods and self.project.follows_others(plan, method):
                self._build_method(method)
        if scored_methods(plan):
            self.build(list(SUMMARY))
        return self.release(may_drop and not self.failures)

    def release(self, may_drop: bool) -> bool:
        plan, city = self.plan, self.plan.city
        release, lost = offer(plan, self.run_id, "run", may_drop)
        if release and lost:
            log.warning("%s no longer serves %s; `poi rollback %s` undoes that.", city, ", ".join(lost), city)
        elif lost:
            log.warning(
                "%s keeps serving its last release, since these results lack %s.", city, ", ".join(lost)
            )
        with plan.home.lock(city, "build"):
            keep_within_budget(plan.graph, plan.home, city)
        show_current(self.instance, plan)
        return release is not None

    def build(self, targets: list[str], job: str = "retrain") -> bool:
        """Whether the targets are now current. What has failed once is not tried again."""
        stale = self.plan.stale(targets)
        if stale and not self.failures.keys() & set(stale):
            self.materialize(stale, job)
        return not self.plan.stale(targets)

    def require(self, targets: list[str], job: str = "retrain") -> None:
        if not self.build(targets, job):
            raise PoiError(next(iter(self.failures.values())))

    def raise_failures(self) -> None:
        if self.failures:
            raise PoiError(" ".join(f"{key} was not built: {cause}" for key, cause in self.failures.items()))

    def tell(self, *keys: str) -> None:
        for artifact in filter(None, map(self.plan.find, keys)):
            for note in artifact.manifest.notes:
                log.info("  %s", note)

    def materialize(self, keys: list[str], job: str = "retrain") -> None:
        """Runs the assets in this process, current or not."""
        # Standard output is for results, whatever a library prints.
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning), redirect_stdout(sys.stderr):
            result = self.job(job).execute_in_process(
                run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=self.instance,
                partition_key=self.plan.city,
                asset_selection=list(map(asset_key, keys)),
                tags=self.tags | {SNAPSHOT_TAG: self.run_id},
                raise_on_error=False,
            )
        self.plan.snapshot = Snapshots(self.plan.home, self.plan.city).load(self.run_id) or self.plan.snapshot
        self.plan.look_again()
        self.failures |= dict(map(_failure, result.get_step_failure_events()))
        if DISK_IS_FULL in self.failures.values():
            raise PoiError(DISK_IS_FULL)
        if not result.success and not self.failures:
            raise PoiError("The run failed before its first step; `poi ui` has its log.")

    def _check_before_training(self, methods: list[str]) -> None:
        """A method whose model cannot be had fails now, and the others go on."""
        stale = self.plan.stale(f"metrics/{method}" for method in methods)
        check_machine(self.plan, stale)
        for key, cause in unreachable_models(self.plan, stale).items():
            log.warning("%s will not be built: %s", key, cause)
            self.failures[key] = cause

    def _build_method(self, method: str) -> None:
        started, key = time.monotonic(), f"metrics/{method}"
        if self.plan.stale([key]) and self.build([key]):
            facts, question = self.plan.require(key).facts, questions_of(self.plan.settings.protocol)[0]
            figures = ", ".join(f"{m.upper()} {facts[f'test {m}']:.4f}" for m in ("hr@1", "hr@10", "ndcg@10"))
            log.info("%s: %s, test %s (%.0f s)", method, question, figures, time.monotonic() - started)
            self.tell(*(declared.key for declared in self.project.methods[method].assets))


def chosen_methods(project: Project, plan: Plan, names: list[str] | None) -> list[str]:
    """Cheapest first. With no names, all that the city can have."""
    possible = project.possible_methods(plan)
    for name in names or ():
        if name not in project.methods:
            raise PoiError(f"'{name}' is not a method; choose from {', '.join(project.methods)}.")
        if name not in possible and not plan.settings.donor:
            raise PoiError(
                f"Several cities, or a model file, give only a ranker and no {name}; choose from {', '.join(possible)}."
            )
        if name not in possible:
            raise PoiError(
                f"{plan.settings.trained_on} has no {name} model that can score another city; build ranker, sid or "
                f"aware there first, or choose from {', '.join(possible)}."
            )
    return [method for method in possible if names is None or method in names]


def _failure(event: dg.DagsterEvent) -> tuple[str, str]:
    key, data = str(event.step_key).replace("__", "/"), event.step_failure_data
    error = data.error.cause or data.error if data.error else None
    if data.error and "Interrupt" in f"{data.error.cls_name} {error and error.cls_name}":
        raise KeyboardInterrupt
    if data.user_failure_data:
        return key, str(data.user_failure_data.description)
    cause = error.message.strip().splitlines()[0] if error else "unknown cause"
    return key, f"{key} failed ({cause}); `poi ui` has the traceback."
