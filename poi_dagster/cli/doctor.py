"""Checks all that a run leans on."""

import importlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from poi_dagster.assets.generative import BACKBONES
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.progress import Tally
from poi_dagster.project import current_project, open_home
from poi_dagster.settings.city import Settings, resolve
from poi_dagster.settings.services import Llm
from poi_dagster.settings.training import SMALL, Hardware
from poi_dagster.store.artifacts import damaged
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import scored_methods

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
LEAST_FREE_BYTES = 2 * 1024**3


def examine(city: str | None) -> None:
    faults = 0
    for name, check in dict(_checks(open_home(), city)).items():
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except Exception as error:  # Whatever a library raises is the finding.
            print(f"FAIL  {name}: {' '.join(str(error).split())[:300]}", flush=True)
            faults += 1
    if faults:
        raise PoiError(f"{faults} of the checks failed; the lines marked FAIL say why.")


def _checks(home: Home, city: str | None) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "install", _install
    yield "disk", partial(_disk, home)
    for name in [city] if city else home.registered() or ["demo"]:
        yield f"city {name}", partial(_city, home, name)
        yield f"stored files of {name}", partial(stored_files, home, name)
        settings: Settings = resolve(home.choices(name))
        hardware, llm = settings.hardware, settings.llm
        yield f"device '{hardware.device}' x{hardware.processes}", partial(_device, hardware)
        models = {
            settings.embedder,
            settings.comapoi.embedder,
            *(getattr(settings, m).model for m in BACKBONES),
        }
        for model in sorted(models - {SMALL}) + ([llm.model] if llm.model and not llm.url else []):
            yield f"model {model}", partial(_model, model)
        yield f"endpoint {llm.url or '(none)'}", partial(_endpoint, llm)


def _install() -> str:
    versions = (f"{name} {importlib.import_module(name).__version__}" for name in LIBRARIES)
    return f"Python {sys.version.split()[0]}, {', '.join(versions)}"


def _disk(home: Home) -> str:
    folder = next(path for path in (home.path, *home.path.parents) if path.exists())
    tempfile.TemporaryFile(dir=folder).close()
    free = shutil.disk_usage(folder).free
    if free < LEAST_FREE_BYTES:
        raise PoiError(f"only {free / 1024**3:.1f} GiB is free at {home.path}; free some, or move POI_HOME")
    return f"{free / 1024**3:.0f} GiB free at {home.path}"


def _city(home: Home, name: str) -> str:
    return (
        f"current results for {', '.join(scored_methods(current_project().plan(home, name))) or 'no method'}"
    )


def stored_files(home: Home, name: str) -> str:
    """Every byte of what is served is checked."""
    served, faults = Releases(home, name).served(), []
    for ref in sorted(served.refs if served else ()):
        try:
            if not home.store.open(ref, thorough=True):
                raise DamagedFile(home.store.path(ref))
        except DamagedFile as error:
            # Only this check reads the whole of a large file. Without the file, a run sees the damage too.
            if Path(error.path).is_file():
                Path(error.path).rename(f"{error.path}.damaged")
            faults.append(str(damaged(ref, error)))
    if faults:
        raise PoiError(" ".join(faults))
    return f"release {served.number} is whole" if served else "nothing is served yet"


def _device(hardware: Hardware) -> str:
    import torch

    from poi_dagster.generative.models import device_for

    on_gpu = device_for(hardware).type == "cuda"
    if hardware.processes * hardware.nodes > 1:
        importlib.import_module("deepspeed")
    if hardware.load_in_4bit:
        importlib.import_module("bitsandbytes")
    if on_gpu and torch.cuda.device_count() < hardware.processes:
        raise PoiError(f"there are only {torch.cuda.device_count()} GPUs; lower hardware.processes")
    return torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"


def _model(name: str) -> str:
    from huggingface_hub import hf_hub_download

    if (Path(name) / "config.json").exists():
        return "a local folder"
    hf_hub_download(name, "config.json")
    return "cached or reachable"


def _endpoint(llm: Llm) -> str:
    from poi_dagster.llm.backends import Endpoint, Refused

    if not llm.url:
        return "no data leaves this machine for a chat model"
    quick = llm.model_copy(update={"retries": 0, "timeout_seconds": min(llm.timeout_seconds, 30)})
    try:
        Endpoint(quick, Tally()).reply([{"role": "user", "content": "Say OK."}], 16, None)
    except Refused as refusal:
        raise PoiError(f"{llm.model} refuses a short request ({refusal})") from None
    return f"{llm.model} answers"
