"""A real PostgreSQL server, whose one user is `poi`."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import free_port, program, running


@contextmanager
def postgres(log, password=None):
    """Yields its port. Without a `password` it trusts every connection."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        data, secret = Path(folder) / "data", Path(folder) / "password"
        secret.write_text(password or "")
        access = ["-A", "scram-sha-256", "--pwfile", secret] if password else []
        subprocess.run(
            [program("initdb"), "-D", data, "-U", "poi", "-N", *access], user=user, cwd=folder, check=True
        )
        command = [program("postgres"), "-D", data, "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with running(
            command, log, lambda: "ready to accept" in log.read_text(), user=user, cwd=folder
        ) as server:
            yield port
            # On SIGTERM it would wait for every pooled connection to close.
            server.send_signal(signal.SIGINT)
