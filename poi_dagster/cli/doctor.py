"""Checks all that a run leans on."""

import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from poi_dagster.data.words import counted
from poi_dagster.errors import PoiError, StoreUnavailable
from poi_dagster.lm.readiness import check_device, check_disk, check_embedder, check_model
from poi_dagster.methods.registry import all_methods
from poi_dagster.settings.schema import Choices, Settings, check_names, merged, resolve
from poi_dagster.settings.sections import BACKBONES
from poi_dagster.settings.training import SMALL
from poi_dagster.store.artifacts import DamagedAsset
from poi_dagster.store.current import Current
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.received.recovery import accept_loss
from poi_dagster.store.releases import Releases

LIBRARIES = (
    "dagster",
    "dagster_pandas",
    "pandas",
    "numba",
    "torch",
    "transformers",
    "peft",
    "sentence_transformers",
    "chromadb",
)


def examine(city: str | None, changes: Choices) -> None:
    home, faults = open_home(), 0
    check_names(changes)
    for name, check in dict(_checks(home, city, changes)).items():
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except Exception as error:  # Whatever a library raises is the finding.
            print(
                f"FAIL  {name}: {' '.join(str(error).split())[: None if isinstance(error, PoiError) else 300]}",
                flush=True,
            )
            faults += 1
    if faults:
        raise PoiError(f"{faults} of the checks failed; the lines marked FAIL say why.")


def go_on_after_loss(city: str | None) -> None:
    if city is None:
        raise PoiError("--accept-loss is for one city; name it, as in: poi doctor CITY --accept-loss")
    print(accept_loss(open_home(), city))


def _checks(home: Home, city: str | None, changes: Choices) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "install", _install
    yield "disk", partial(_disk, home)
    for name in [city] if city else home.registered() or ["demo"]:
        yield f"record of {name}", partial(_record, home, name)
        try:
            choices = home.choices(name)
        except StoreUnavailable:
            continue  # That check names it, and the others need the record.
        yield f"city {name}", partial(_city, home, name)
        yield f"stored files of {name}", partial(stored_files, home, name)
        settings = resolve(merged(choices, changes))
        hardware, llm = settings.hardware, settings.llm
        yield f"device '{hardware.device}' x{hardware.processes}", partial(check_device, hardware)
        for model in sorted(
            {settings.embedder, settings.comapoi.embedder, *([llm.embedder] if llm.model else [])}
        ):
            yield f"model {model}", partial(check_embedder, model)
        models = {getattr(settings, method).model for method in BACKBONES} - {SMALL}
        for model in sorted(models) + ([llm.model] if llm.model and not llm.url else []):
            yield f"model {model}", partial(check_model, model)
        yield f"endpoint {llm.url or '(none)'}", partial(_endpoint, settings)


def _install() -> str:
    versions = (f"{name} {importlib.import_module(name).__version__}" for name in LIBRARIES)
    return f"Python {sys.version.split()[0]}, {', '.join(versions)}"


def _disk(home: Home) -> str:
    folder = next(path for path in (home.path, *home.path.parents) if path.exists())
    tempfile.TemporaryFile(dir=folder).close()
    return check_disk(home.path)


def _record(home: Home, name: str) -> str:
    (received := Received(home, name)).verify()
    if Forgotten.read(home, name).pending:
        raise PoiError(
            f"A forgotten user is still in its files; repeat `poi forget {name}`, or start `poi serve`."
        )
    return f"whole, with {counted(received.state()[1], 'received check-in')}"


def _city(home: Home, name: str) -> str:
    methods = Current.of(home, name).release(all_methods()).methods
    return f"current results for {', '.join(methods) or 'no method'}"


def stored_files(home: Home, name: str) -> str:
    """Every byte of what is served is checked."""
    served, faults = Releases(home, name).served(), []
    for ref in sorted(served.refs if served else ()):
        try:
            home.store.require(ref, thorough=True)
        except DamagedAsset as error:
            # Only this check reads the whole of a large file. Without the file, a run sees the damage too.
            if error.path.is_file():
                error.path.rename(f"{error.path}.damaged")
            faults.append(str(error))
    if faults:
        raise PoiError(" ".join(faults))
    return f"release {served.number} is whole" if served else "nothing is served yet"


def _endpoint(settings: Settings) -> str:
    from poi_dagster.cli.endpoint_check import check_endpoint

    return check_endpoint(settings) if settings.llm.url else "no data leaves this machine for a chat model"
