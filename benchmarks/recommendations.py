"""How fast the asset `recommendations` is written: python -m benchmarks.recommendations CITY [--table URL]

It launches the job `recommend` on a copy of the city, for all of its users. The URL ends in ?table=NAME.
"""

import os
import time
import warnings
from functools import partial

import dagster as dg
import typer
import yaml

from benchmarks.service import copy_of
from poi_dagster.cli.main import prepare_process
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.resources.asset_graph import CITIES
from poi_dagster.resources.failures import QUIET


def main(city: str, method: str = "ranker", table: str | None = None, runs: int = 3) -> None:
    prepare_process()
    warnings.simplefilter("ignore", dg.BetaWarning)
    with copy_of(city) as home, dg.DagsterInstance.ephemeral() as instance:
        os.environ["POI_HOME"], file = str(home.path), home.path / "datasets.yaml"
        wanted = {"method": method, "active_days": None, "table": table}
        declared = {"source": home.choices(city)["source"], "recommendations": wanted, "cities": {city: {}}}
        file.write_text(yaml.safe_dump({"benchmark": declared}), "utf-8")
        instance.add_dynamic_partitions(str(CITIES.name), [city])
        launch = partial(
            build_definitions(datasets=file).resolve_job_def("recommend").execute_in_process, QUIET
        )
        for run in range(runs):
            started, cpu = time.perf_counter(), time.process_time()
            (event,) = launch(instance, city).asset_materializations_for_node("recommendations")
            whole, cpu = time.perf_counter() - started, time.process_time() - cpu
            users, seconds = event.metadata["users"].value, event.metadata["seconds"].value
            print(
                f"{users:,} users{', with imports' * (not run)}: the asset {seconds:.2f} s, {users / seconds:,.0f} a "
                f"second; the whole run {whole:.2f} s and {cpu:.2f} CPU seconds, {users / cpu:,.0f} a CPU second"
            )


if __name__ == "__main__":
    typer.run(main)
