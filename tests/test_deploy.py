"""The files in deploy/, as far as they can be checked with no container engine."""

import os
import re
import subprocess
from fnmatch import fnmatch

import yaml
from dagster._core.instance.config import dagster_instance_config
from dagster_k8s.job import DAGSTER_PG_PASSWORD_ENV_VAR, DAGSTER_PG_PASSWORD_SECRET_KEY

from poi_dagster.orchestration.schedules import SLOT_TAG
from poi_dagster.store.database import PASSWORD_VARIABLE
from poi_dagster.store.shared import is_shared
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


def test_the_compose_stack_can_give_its_runs_the_gpus():
    files = ["--file", DEPLOY / "compose.yaml", "--file", DEPLOY / "compose.gpu.yaml"]
    environment = {"PATH": os.environ["PATH"], "POI_POSTGRES_PASSWORD": "x"}
    stack = subprocess.check_output([program("docker-compose"), *files, "config"], env=environment)
    code = yaml.safe_load(stack)["services"]["code"]
    assert code["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert int(code["shm_size"]) >= 2**30 and "gpu" in code["build"]["args"]["EXTRAS"]


def test_every_pod_shares_the_stores_and_the_service_can_open_the_charts_history(monkeypatch):
    objects = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    named = {(one["kind"], one["metadata"]["name"]): one for one in objects}
    helm = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())
    (code,) = helm["dagster-user-deployments"]["deployments"]
    (serve,) = named["Deployment", "poi-serve"]["spec"]["template"]["spec"]["containers"]
    assert code["envConfigMaps"] == [serve["envFrom"][0]["configMapRef"]] == [{"name": "poi-stores"}]
    for name, value in named["ConfigMap", "poi-stores"]["data"].items():
        monkeypatch.setenv(name, value)
    assert is_shared() and os.environ["POI_CHROMA_URL"]
    secret = {"name": helm["global"]["postgresqlSecretName"], "key": DAGSTER_PG_PASSWORD_SECRET_KEY}
    for pod, names in (
        (code, [PASSWORD_VARIABLE]),
        (serve, [PASSWORD_VARIABLE, DAGSTER_PG_PASSWORD_ENV_VAR]),
    ):
        assert pod["env"] == [{"name": name, "valueFrom": {"secretKeyRef": secret}} for name in names]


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
    celery = yaml.safe_load((DEPLOY / "celery/dagster.yaml").read_text())
    assert celery["concurrency"]["runs"]["tag_concurrency_limits"] == limits
    assert compose["compute_logs"] == celery["compute_logs"] == local["compute_logs"]
