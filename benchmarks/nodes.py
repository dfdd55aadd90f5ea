"""One adapter, trained with DeepSpeed on two hosts that share no disk: python -m benchmarks.nodes"""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import hosts
from benchmarks.hosts import DISK, ROOT, Host, passed, require, started, wait_for
from poi_dagster.errors import PoiError
from poi_dagster.lm.training.job import Job, Report
from poi_dagster.services.trainer import run_job
from poi_dagster.settings.training import Hardware, Training

STEPS, TOLERANCE = 12, 2e-4


def main(zero_stage: Annotated[int, typer.Option(min=2, max=3)] = 2) -> None:
    """The second host dies after a checkpoint, and an empty one takes its place. The model is small, and on CPUs."""
    hosts.become_head("ssh", "sshd", "ssh-keygen", "pdsh")
    from safetensors.numpy import load_file

    from benchmarks.random_workload import SHAPES, random_workload
    from poi_dagster.lm.training.recipe import best, read_history

    set_up_ssh()
    start_sshd("head", [])
    training = Training(
        batch_size=4, micro_batch_size=1, max_steps=STEPS, epochs=STEPS, checkpoints=3, warmup_steps=0
    )
    alone = random_workload(SHAPES["aware"].small(), 160, training, Hardware(device="cpu"), DISK, texts=1).job
    run_job(alone, lambda report: None)
    (DISK / "hostfile").write_text("head slots=1\ntwo slots=1\n")
    hardware = {"nodes": 2, "hostfile": f"{DISK}/hostfile", "zero_stage": zero_stage}
    job = alone.model_copy(
        update={"work": DISK / "nodes", "hardware": alone.hardware.model_copy(update=hardware)}
    )

    train_until_lost(job, second_host())
    saved, steps, second = read_history(job)[-1].step, list[int](), second_host()
    run_job(job, lambda report: steps.append(report.step))
    require(steps == list(range(saved + 1, STEPS + 1)), f"from step {saved}, it went on with {steps}")
    passed(f"with an empty second host, it resumed from step {saved} of {STEPS}")
    require(not list(second.disk.glob("tmp/poi-job*")), "the second host kept its copies")

    found, expected = (np.array([r.validation_loss for r in read_history(one)]) for one in (job, alone))
    require(np.allclose(found, expected, TOLERANCE, 0), f"the losses are {found}, and on one host {expected}")
    name = f"best-{best(read_history(alone)).step}.safetensors"
    weights, wanted = load_file(job.work / name), load_file(alone.work / name)
    apart = max(np.abs(weights[key] - wanted[key]).max() for key in wanted)
    require(apart < 1e-3, f"a weight is {apart} from that of one host")
    passed(f"validation losses {found.round(5)}; on one host {expected.round(5)}; weights within {apart:.1e}")


def train_until_lost(job: Job, second: Host) -> None:
    def on_report(report: Report) -> None:
        if report.validation_loss is not None and second.is_alive:
            second.kill()

    try:
        run_job(job, on_report)
    except PoiError as error:
        require(not second.is_alive, f"the ranks failed by themselves: {error}")
        return passed(f"the second host was killed, and the run said: {error}")
    return require(False, "training ended before the host was killed")


def set_up_ssh() -> None:
    """With the image's own settings, and a new key pair."""
    (DISK / "keys").mkdir()
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", DISK / "keys/id_ed25519"], check=True
    )
    for name in ("ssh_config", "sshd_config"):
        settings = (ROOT / "deploy" / name).read_text().replace(" /keys/", f" {DISK}/keys/")
        (DISK / "keys" / name).write_text(settings)
    (DISK / "bin").mkdir()
    (ssh := DISK / "bin" / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {DISK}/keys/ssh_config "$@"\n'
    )
    ssh.chmod(0o755)
    os.environ["PATH"] = f"{ssh.parent}:{os.environ['PATH']}"
    # As root, sshd needs a user and an empty folder of its own. Root's home is the host's own disk.
    users = f"root:*:0:0::{DISK}:/bin/sh\nsshd:*:99:99::/:/bin/false\n"
    hosts.replace_file(Path("/etc/passwd"), users)
    for folder in (Path("/run/sshd"), Path("/var/empty")):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "own", folder.parent], check=True)
        folder.mkdir()
    (DISK / ".deepspeed_env").write_text(f"TMPDIR={DISK}/tmp\nOMP_NUM_THREADS=1\n")


def start_sshd(name: str, on_host: list[str]) -> None:
    started(f"sshd-{name}", [*on_host, shutil.which("sshd"), "-D", "-e", "-f", DISK / "keys/sshd_config"])
    wait_for(lambda: hosts.listens(name, 2222), f"sshd on {name}", 60)


def second_host() -> Host:
    shutil.copytree(DISK / "keys", (host := Host("two")).disk / "keys")
    start_sshd("two", host.command())
    return host


if __name__ == "__main__":
    typer.run(main)
