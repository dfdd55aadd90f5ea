"""The files in deploy/, as far as they can be checked with no container engine."""

import os
import re
import subprocess
from fnmatch import fnmatch

import yaml
from dagster._core.instance.config import dagster_instance_config

from poi_dagster.orchestration.schedules import SLOT_TAG
from tests.support.programs import ROOT, program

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
    assert "deploy/dagster.yaml" in copied
    for name in copied:
        assert (ROOT / name).exists() and any(fnmatch(name, pattern) for pattern in sent), name


def test_every_setup_has_the_limit_that_the_schedules_count_on(monkeypatch):
    for name in ("HOST", "PORT", "PASSWORD"):
        monkeypatch.setenv(f"POI_POSTGRES_{name}", "1")
    local = yaml.safe_load((ROOT / "poi_dagster/orchestration/dagster.yaml").read_text())
    compose = dagster_instance_config(str(DEPLOY))[0]
    helm = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())["concurrency"]
    limits = local["concurrency"]["runs"]["tag_concurrency_limits"]
    assert [limit["key"] for limit in limits] == [SLOT_TAG]
    assert compose["concurrency"]["runs"]["tag_concurrency_limits"] == limits
    assert helm["enabled"] and helm["runs"]["tagConcurrencyLimits"] == limits
    assert compose["compute_logs"] == local["compute_logs"]
