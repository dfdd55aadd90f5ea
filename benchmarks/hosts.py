"""Separate hosts on one Linux machine, for root. Each has its own network stack, processes, name and disk.

They exist only inside the benchmark's own namespaces, so nothing of them outlives it, and none reaches the outside.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
ROOT = Path(__file__).parents[1]
ADDRESSES = {"head": "10.77.0.1", "one": "10.77.0.2", "two": "10.77.0.3"}
LOGS = Path("/tmp/poi-hosts")
DISK = LOGS / "disk"
"""On each host, its own."""
_NAMESPACES = ["--net", "--mount", "--pid", "--uts"]
_OWN_DISK = f"mount -t tmpfs disk {DISK} && mkdir -m 1777 {DISK}/tmp && mount -t tmpfs memory /dev/shm"


def become_head(*programs: str) -> None:
    """Starts this program again, as the host `head`. `programs` are those that it needs."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{ROOT}/.tools/bin"
    if missing := [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name)]:
        sys.exit(f"This needs {', '.join(missing)} on the PATH.")
    if os.geteuid():
        sys.exit("Only root can make the hosts' namespaces.")
    if os.getpid() != 1:
        os.execvp("unshare", _unshared(*sys.orig_argv))
    DISK.mkdir(parents=True, exist_ok=True)
    _shell(
        f"{_OWN_DISK} && hostname head && ip link set lo up && ip link add switch address 02:00:00:00:00:01 type bridge"
        f" && ip address add {ADDRESSES['head']}/24 dev switch && ip link set switch up"
    )
    replace_file(
        Path("/etc/hosts"), "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items())
    )
    kept = {
        name: os.environ[name] for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ
    }
    os.environ.clear()
    os.environ |= kept | {
        "HOME": str(DISK),
        "TMPDIR": f"{DISK}/tmp",
        "POI_HOME": f"{DISK}/poi",
        "LANG": "C.UTF-8",
    }


def replace_file(file: Path, text: str) -> None:
    """As the head sees it, and the hosts that are started later."""
    (copy := DISK / file.name).write_text(text)
    subprocess.run(["mount", "--bind", copy, file], check=True)


class Host:
    """It starts with an empty disk."""

    def __init__(self, name: str) -> None:
        self.name = name
        command = _unshared("sh", "-c", f"{_OWN_DISK} && hostname {name} && echo && exec sleep infinity")
        self._holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        require(self._holder.stdout and self._holder.stdout.readline(), f"the host {name} did not start")
        self._pid = int(Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text())
        self._port = f"port{self._pid}"
        # A host that comes back has the same hardware address, which the others remember.
        card = f"name eth0 address 02:00:00:00:00:0{ADDRESSES[name][-1]} netns {self._pid}"
        _shell(f"ip link add {self._port} master switch up type veth peer {card}")
        setup = f"ip link set lo up && ip address add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up"
        subprocess.run(self.command("sh", "-c", setup), check=True)

    @property
    def disk(self) -> Path:
        """For the benchmark's own use, to install files and to look at them."""
        return Path(f"/proc/{self._pid}/root{DISK}")

    def command(self, *command: Any) -> list[str]:
        return ["nsenter", f"--target={self._pid}", *_NAMESPACES, f"--wdns={ROOT}", *map(str, command)]

    def unplug(self) -> None:
        _shell(f"ip link set {self._port} down")

    def kill(self) -> None:
        self._holder.kill()
        self._holder.wait()

    @property
    def is_alive(self) -> bool:
        return self._holder.poll() is None


def started(name: str, command: list[Any], environment: Mapping[str, str] = {}, **options: Any) -> Any:
    """In the background, until the benchmark ends."""
    with (LOGS / f"{name}.log").open("w") as log:
        return subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment, **options
        )


def run(name: str, command: list[Any], environment: Mapping[str, str] = {}, **options: Any) -> None:
    require(not started(name, command, environment, **options).wait(), f"{name} failed")


def wait_for(found: Callable[[], T | None], what: str, seconds: float = 1800, pause: float = 1) -> T:
    end = time.monotonic() + seconds
    while not (value := found()):
        require(time.monotonic() < end, f"after {seconds} s, still waiting for {what}")
        time.sleep(pause)
    return value


def listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"FAIL  {fault}. The logs are in {LOGS}.")


def passed(text: str) -> None:
    print(f"ok    {text}", flush=True)


def _unshared(*command: str) -> list[str]:
    return ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", *command]


def _shell(script: str) -> None:
    subprocess.run(["sh", "-c", script], check=True)
