"""The files in deploy/, as far as they can be checked with no container engine."""

import os
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.programs import ROOT, free_port, program, running

DEPLOY = ROOT / "deploy"


def test_the_compose_stack_is_valid_and_local_holds_no_secret_and_builds_its_image_once():
    command = [program("docker-compose"), "--file", DEPLOY / "compose.yaml", "config"]
    environment = {"PATH": os.environ["PATH"]}
    refused = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert refused.returncode and "POI_POSTGRES_PASSWORD" in refused.stderr
    stack = subprocess.check_output(command, env=environment | {"POI_POSTGRES_PASSWORD": "x"})
    services = yaml.safe_load(stack)["services"]
    assert set(services) == {"postgres", "chroma", "code", "webserver", "daemon", "serve"}
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {"127.0.0.1"}
    (builder,) = (service for service in services.values() if "build" in service)
    users = [service for service in services.values() if service["image"] == builder["image"]]
    assert [service["pull_policy"] for service in users] == ["never"] * 4


def test_the_image_is_sent_every_file_that_it_copies():
    sent = re.findall("^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (?:--\S+ )*(.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    copied = " ".join(copies).split()
    assert "deploy/dagster-webserver" in copied
    for name in copied:
        assert (ROOT / name).exists() and any(fnmatch(name, pattern) for pattern in sent), name


def test_under_helm_the_webserver_has_our_image_and_the_runs_home():
    values = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())
    (code,) = values["dagster-user-deployments"]["deployments"]
    for key in ("image", "envSecrets", "volumes", "volumeMounts"):
        assert values["dagsterWebserver"][key] == code[key]


@pytest.mark.slow
def test_the_charts_command_starts_the_webserver_that_has_the_reports(tmp_path):
    port, path = free_port(), [DEPLOY, Path(sys.executable).parent, os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, path)), "DAGSTER_HOME": str(tmp_path)}
    command = ["bash", "-c", f"dagster-webserver -h 127.0.0.1 -p {port} --empty-workspace"]
    with running(command, tmp_path / "log", f"http://127.0.0.1:{port}/server_info", env=environment):
        page = httpx.get(f"http://127.0.0.1:{port}/reports/atlantis", trust_env=False)
    # Dagster's own server would answer any path with its start page.
    assert page.status_code == 404 and "atlantis" in page.text
