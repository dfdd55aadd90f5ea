"""One training run, described so that another process or machine can carry it out."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from poi_dagster.settings.training import Hardware, Training

REPORT_MARK = "poi-report "
"""Starts the lines in which a worker process reports."""


class Job(BaseModel, frozen=True):
    base: Path
    """A folder with the model to start from."""
    semantic_ids: Path
    train: Path
    validation: Path
    work: Path
    """Checkpoints go here. A job that finds one resumes from it."""
    tune: Literal["all", "lora"]
    training: Training
    hardware: Hardware
    seed: int


class Report(BaseModel, frozen=True):
    """Where training stands. Losses are means per sample."""

    step: int
    steps: int
    loss: float
    validation_loss: float | None = None


OnReport = Callable[[Report], None]
