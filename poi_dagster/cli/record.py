"""What a reviewer needs to get a table again, which `poi compare --record` writes and `poi verify` checks."""

import hashlib
import json
import math
import platform
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from poi_dagster import __version__
from poi_dagster.cli.comparing import Compared, Request, compared, model_of
from poi_dagster.common.files import write_json
from poi_dagster.common.progress import log
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.methods.lineage import code_behind
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.sections import effect_of
from poi_dagster.store.opening import open_home
from poi_dagster.store.tables import PLACES

RECORD = "record.json"
PACKAGES = (
    *("dagster", "numpy", "pandas", "scipy", "numba", "pyarrow"),
    *("torch", "transformers", "peft", "sentence-transformers", "cornac"),
)
TOLERANCE = 5e-5
"""A figure is printed to four decimals."""
SHOWN = 20
_FIGURES = ["mean", "deviation", "seeds", "ci_low", "ci_high", "queries", "answered", "best", "p_adjusted"]


def check_folder(folder: Path) -> None:
    if folder.exists() and not (folder / RECORD).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PoiError(f"{folder} is in use, and a record is a folder of files; name a new or empty one.")


def write_record(folder: Path, request: Request, found: Compared) -> None:
    record = _record(request, found)
    write_json(folder / RECORD, record)
    for name, city in record["cities"].items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(city["settings"], sort_keys=False), "utf-8")
    log.info("Wrote %s; check it with: poi verify %s", folder, folder)


def verify(folder: Path) -> None:
    """Makes the table again from this home. Other versions of libraries are named, and are no fault."""
    try:
        record = json.loads((folder / RECORD).read_text("utf-8"))
        request, methods = (
            Request(**record["request"]),
            {n: list(c["code"]) for n, c in record["cities"].items()},
        )
        versions, recorded = record["versions"], {part: record[part] for part in ("cities", "figures")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise PoiError(f"{folder} is not a folder that `poi compare --record` wrote ({error!r}).") from error
    have = open_home().registered()
    if missing := [name for name in methods if name.partition("@")[0] not in have]:
        commands = (
            f"poi run {name.partition('@')[0]} --checkins FILE --config {folder / name}.yaml "
            f"--methods {','.join(methods[name])}"
            for name in missing
        )
        raise PoiError(f"Build the record's cities from their data first: {'; '.join(commands)}")
    now = _record(request, compared(request))
    for line in _differences("versions", versions, now["versions"]):
        print(line)
    faults = [line for part in recorded for line in _differences(part, recorded[part], now[part])]
    if faults:
        more = [f"and {len(faults) - SHOWN:,} more"] * (len(faults) > SHOWN)
        raise PoiError("\n  ".join(["This home does not give the recorded table:", *faults[:SHOWN], *more]))
    print(f"The data, settings, code and all {len(now['figures']):,} figures are as recorded.")


def _record(request: Request, found: Compared) -> dict[str, Any]:
    installed = {one.name.lower().replace("_", "-"): one.version for one in distributions() if one.name}
    table = found.table.set_index(["city", "question", "metric", "method"])[_FIGURES]
    figures = zip(table.index, json.loads(table.to_json(orient="records")), strict=True)
    models = {name.partition(" [")[0] for name in found.table["method"]}
    record = {
        "request": request.model_dump(mode="json"),
        "versions": {
            "poi-dagster": __version__,
            "python": platform.python_version(),
            "machine": f"{platform.system()} {platform.machine()}",
            **{name: installed.get(name) for name in PACKAGES},
        },
        "cities": {name: _city(city, found.scored[name], models) for name, city in found.cities.items()},
        "figures": {", ".join(key): values for key, values in figures},
    }
    return json.loads(json.dumps(record))


def _city(city: ServedCity, scored: ServedCity, models: set[str]) -> dict[str, Any]:
    """It holds no path or address of a source, and no check-in."""
    checkins = scored.require("checkins")
    tables = {
        "checkins": checkins.table(),
        "places": checkins.optional_table(PLACES),
        "queries": scored.table("queries"),
    }
    tables["events"] = scored.table("events") if scored.has("events") else None
    for name, question in scored.entries:
        if model_of(name)[0] in models:
            rows = scored.scores(name, Question(question)).predictions
            tables[f"entry {name}, {question}"] = rows[["query_id", "rank", "poi_id"]]
    unused = {name for name, method in city.known_methods.items() if not method.is_default} - models
    return {
        "data": {name: _hash(table) for name, table in tables.items() if table is not None and len(table)},
        "code": {method: code_behind(scored, method) for method in scored.methods if method in models},
        "settings": {name: value for name, value in effect_of(city.settings).items() if name not in unused},
    }


def _hash(table: pd.DataFrame) -> str:
    """Of its values, whichever file or library they were stored with."""
    return hashlib.sha256(pd.util.hash_pandas_object(table).to_numpy().tobytes()).hexdigest()


def _differences(path: str, recorded: Any, now: Any) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(now, dict):
        for key in recorded | now:
            yield from _differences(f"{path} / {key}", recorded.get(key), now.get(key))
    elif isinstance(recorded, dict) or isinstance(now, dict):
        yield f"{path}: only {'in the record' if isinstance(recorded, dict) else 'here'}"
    elif recorded != now:
        are_figures = path.startswith("figures") and isinstance(recorded, float) and isinstance(now, float)
        if not (are_figures and math.isclose(recorded, now, abs_tol=TOLERANCE)):
            yield f"{path}: {recorded} in the record, {now} here"
