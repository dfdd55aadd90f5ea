"""Lets nodes that share no disk train together.

The first node has the job's files. It sends them to the others, which work in a temporary folder and send their part of
each checkpoint back. So they keep nothing, and any others can take their place when the job is resumed.
"""

import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import distributed

from poi_dagster.errors import PoiError
from poi_dagster.lm.network import Network
from poi_dagster.lm.training.engines import DeepSpeed
from poi_dagster.lm.training.job import Job

INPUTS = ("base", "semantic_ids", "train", "validation")
CHUNK_BYTES = 2**26


class Apart(DeepSpeed):
    """`leaders` are the first ranks of the nodes that work on copies."""

    def __init__(self, network: Network, job: Job, leaders: list[int], group: Any) -> None:
        super().__init__(network, job)
        self._leaders, self._group = leaders, group

    def save(self, folder: Path) -> None:
        super().save(folder)
        distributed.barrier(self._group)
        if self.rank in self._leaders:
            _send(folder, 0, self._group)
            shutil.rmtree(folder)
        for leader in self._leaders if self.rank == 0 else ():
            _receive(folder, leader, self._group)


@contextmanager
def job_on_this_node(file: Path) -> Iterator[tuple[Job, Any]]:
    """The job that the first node has in this file, and the engine for it. Every rank must enter it."""
    rank, group = distributed.get_rank(), distributed.new_group(backend="gloo")
    # A path may exist on two disks, so only a new file shows who has the first node's.
    news: list[Any] = [_read(file), file.with_name(f".{uuid.uuid4().hex}")] if rank == 0 else [None, None]
    if rank == 0:
        news[1].touch()
    distributed.broadcast_object_list(news, 0, group)
    job, mark = news
    has_files = mark.exists() and all(getattr(job, name).exists() for name in INPUTS)
    answers: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(answers, (rank - int(os.environ["LOCAL_RANK"]), has_files), group)
    if rank == 0:
        mark.unlink()
    if not (leaders := sorted({leader for leader, has_files in answers if leader and not has_files})):
        yield job, DeepSpeed
        return
    folder = Path(tempfile.gettempdir()) / f"poi-job{mark.name}"
    copy = job.model_copy(update={name: folder / name for name in (*INPUTS, "work")})
    try:
        if rank in leaders:
            # The copies hold people's visits, so a job that is cancelled must remove them too.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            folder.mkdir(0o700)
        for name in (*INPUTS, "work"):
            if rank in leaders:
                _receive(getattr(copy, name), 0, group)
            for leader in leaders if rank == 0 else ():
                _send(getattr(job, name), leader, group)
        distributed.barrier(group)
        yield copy if answers[rank][0] in leaders else job, partial(Apart, leaders=leaders, group=group)
        distributed.barrier(group)
    finally:
        if rank in leaders:
            shutil.rmtree(folder, ignore_errors=True)


def _read(file: Path) -> Job:
    if not file.exists():
        raise PoiError("The first node in hardware.hostfile must be the machine that the run is on.")
    return Job.model_validate_json(file.read_bytes())


def _send(path: Path, rank: int, group: Any) -> None:
    """A file, or all that is in a folder."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as source:
            for start in range(0, file.stat().st_size or 1, CHUNK_BYTES):
                chunk = [file.relative_to(path), start, source.read(CHUNK_BYTES)]
                distributed.send_object_list(chunk, rank, group)
    distributed.send_object_list([None] * 3, rank, group)


def _receive(path: Path, rank: int, group: Any) -> None:
    while True:
        chunk: list[Any] = [None] * 3
        distributed.recv_object_list(chunk, rank, group)
        name, start, content = chunk
        if name is None:
            return
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with (path / name).open("ab" if start else "wb") as target:
            target.write(content)
