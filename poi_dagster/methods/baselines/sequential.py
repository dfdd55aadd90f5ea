"""Methods `fpmc`, `gru4rec`, `sasrec` and `bert4rec`. They need Cornac and PyTorch, which are imported inside."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from poi_dagster.errors import PoiError
from poi_dagster.methods.baselines.settings import Bert4Rec, Fpmc, Gru4Rec, SasRec, SequentialSettings
from poi_dagster.methods.method import Method
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View

if TYPE_CHECKING:
    from poi_dagster.methods.baselines.model import SequentialModel

USERS = "users.parquet"
"""FPMC's vector for each user."""


def train_sequential(name: str, data: Splits, settings: SequentialSettings, out: Path) -> AssetOutput:
    _require_cornac(name)
    from poi_dagster.methods.baselines.fitting import fit

    model, facts = fit(name, data.examples("train"), data.examples("validation"), settings, data.seed)
    model.save(out)
    note = f"{name}: epoch {facts['best_epoch']} of {settings.epochs} was best on validation"
    advice = f"; it may gain from a larger {name}.epochs" * (facts["best_epoch"] == settings.epochs)
    return AssetOutput(facts=facts, notes=[note + advice])


def _require_cornac(name: str) -> None:
    if not find_spec("cornac"):
        raise PoiError(f"{name} needs Cornac; in the project's folder, run: pip install '.[cornac]'")


def _method(name: str, defaults: SequentialSettings) -> Method:
    def load(view: View) -> "SequentialModel":
        _require_cornac(name)
        from poi_dagster.methods.baselines.model import SequentialModel

        return SequentialModel.load(view.folder(f"{name}_model"), type(defaults))

    return Method(
        name,
        load,
        inputs=(f"{name}_model",),
        settings=defaults,
        can_transfer=False,
        is_default=False,
        check_installed=lambda: _require_cornac(name),
    )


SEQUENTIAL = [
    _method("fpmc", Fpmc()),
    _method("gru4rec", Gru4Rec()),
    _method("sasrec", SasRec()),
    _method("bert4rec", Bert4Rec()),
]
