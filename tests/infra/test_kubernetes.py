"""The image and the manifests against the code that they run. Spark, Java and kubectl are stand-ins here."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import distribution, version
from pathlib import Path

import pytest
import yaml

from fraud_models.toolchain import DELTA_SETTINGS, S3_SETTINGS

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "infra/kubernetes"
DOCKERFILE = (ROOT / "infra/Dockerfile").read_text()
JOB = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())
CLUSTER = JOB["spec"]["rayClusterSpec"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]
SUBMIT = [FOLDER / "build-tables.sh", "tabfraud:1", "s3://bucket/a run.yaml"]


class Shell:
    """Runs commands among stand-in programs, which record their arguments."""

    def __init__(self, home):
        self.home = home
        (home / "bin").mkdir()
        for name in ("spark-submit", "java", "python", "tabfraud"):
            self.stand_in(name)

    def stand_in(self, name, then=""):
        program = self.home / "bin" / name
        program.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >"$SPARK_HOME/{name}.called"\n{then}\n')
        program.chmod(0o755)

    def driver_ends(self, phase):
        self.stand_in(
            "kubectl", f'if [ "$1" = config ]; then echo https://127.0.0.1:1; else echo {phase}; fi'
        )

    def run(self, *command, **variables):
        variables |= {"PATH": f"{self.home}/bin:{os.environ['PATH']}", "SPARK_HOME": str(self.home)}
        return subprocess.run(command, env=variables, cwd=self.home, capture_output=True, text=True)

    def arguments(self, name):
        record = self.home / f"{name}.called"
        return record.read_text().splitlines() if record.exists() else None

    def spark_settings(self):
        given = self.arguments("spark-submit")
        return dict(given[i + 1].split("=", 1) for i, word in enumerate(given) if word == "--conf")


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_the_build_context_is_exactly_what_the_image_copies():
    copied = {name for line in re.findall(r"(?m)^COPY (.*)", DOCKERFILE) for name in line.split()[:-1]}
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)
    assert copied >= {file.parent.name for file in ROOT.glob("*_*/__init__.py")}


def test_the_image_is_pinned_and_has_a_user_that_kubernetes_can_tell_from_root():
    installs = re.findall(r"pip install.*", DOCKERFILE)
    assert installs
    assert all("--constraint constraints.txt" in command for command in installs)
    [user] = re.findall(r"(?m)^USER (\d+)$", DOCKERFILE)
    assert int(user) > 0
    assert f"useradd --uid {user} " in DOCKERFILE  # Hadoop refuses a user without a name
    assert len(set(re.findall(r"python:?(3\.\d+)", DOCKERFILE))) == 1  # the base image's, and SPARK_HOME's
    assert json.loads(re.findall(r"(?m)^ENTRYPOINT (.*)", DOCKERFILE)[0])[-1].endswith("/entrypoint.sh")


def test_pyspark_ships_kubernetes_support():
    jars = Path(distribution("pyspark").locate_file("pyspark/jars"))
    assert list(jars.glob("spark-kubernetes_*.jar"))
    assert list(jars.glob("kubernetes-client-*.jar"))


def test_the_entrypoint_starts_a_driver_in_its_own_pod(shell):
    given = ["--properties-file", "spark.properties", "local:///job.py", "s3://bucket/a run.yaml"]
    shell.run(FOLDER / "entrypoint.sh", "driver", *given, SPARK_DRIVER_BIND_ADDRESS="127.0.0.2")
    assert shell.arguments("spark-submit")[:2] == ["--deploy-mode", "client"]
    assert shell.arguments("spark-submit")[-4:] == given
    assert shell.spark_settings() == {"spark.driver.bindAddress": "127.0.0.2"}


def test_the_entrypoint_starts_an_executor_with_its_options_whole_and_in_order(shell):
    options = [f"-Doption={n} of 12" for n in range(12)]
    flags = {
        "--app-id": "SPARK_APPLICATION_ID",
        "--cores": "SPARK_EXECUTOR_CORES",
        "--driver-url": "SPARK_DRIVER_URL",
        "--executor-id": "SPARK_EXECUTOR_ID",
        "--hostname": "SPARK_EXECUTOR_POD_IP",
        "--podName": "SPARK_EXECUTOR_POD_NAME",
        "--resourceProfileId": "SPARK_RESOURCE_PROFILE_ID",
    }
    variables = {name: name for name in flags.values()} | {"SPARK_EXECUTOR_MEMORY": "8192m"}
    variables |= {f"SPARK_JAVA_OPT_{n}": option for n, option in enumerate(options)}
    shell.run(FOLDER / "entrypoint.sh", "executor", **variables)
    given = shell.arguments("java")
    assert given[:15] == ["-Xmx8192m", *options, "-cp", f"{shell.home}/jars/*"]
    assert given[15].endswith(".KubernetesExecutorBackend")
    assert dict(zip(given[16::2], given[17::2], strict=True)) == flags


def test_the_entrypoint_runs_any_other_command(shell):
    shell.stand_in("tabfraud", "exit 3")
    assert shell.run(FOLDER / "entrypoint.sh", "tabfraud", "report", "a run.yaml").returncode == 3
    assert shell.arguments("tabfraud") == ["report", "a run.yaml"]


def test_the_submission_has_the_settings_of_an_embedded_spark_and_takes_overrides(shell):
    shell.driver_ends("Succeeded")
    assert shell.run(*SUBMIT, "--conf", "spark.executor.instances=9").returncode == 0
    settings = shell.spark_settings()
    assert settings.items() >= (DELTA_SETTINGS | S3_SETTINGS).items()
    assert settings["spark.executor.instances"] == "9"
    assert settings["spark.kubernetes.container.image"] == SUBMIT[1]
    assert settings["spark.kubernetes.driver.pod.name"] in shell.arguments("kubectl")
    for role in ("driver", "executor"):
        assert Path(settings[f"spark.kubernetes.{role}.podTemplateFile"]).is_file()
    script, config = shell.arguments("spark-submit")[-2:]
    source = re.findall(r"(?m)^WORKDIR (.*)", DOCKERFILE)[0]
    assert (ROOT / script.removeprefix(f"local://{source}/")).is_file()
    assert config == SUBMIT[2]


def test_the_submission_fails_when_the_driver_does(shell):
    shell.driver_ends("Failed")
    result = shell.run(*SUBMIT)
    assert result.returncode == 1
    assert f"logs {shell.spark_settings()['spark.kubernetes.driver.pod.name']}" in result.stderr


def test_the_submission_needs_an_image_and_a_configuration(shell):
    assert shell.run(*SUBMIT[:2]).returncode == 2
    assert shell.arguments("spark-submit") is None


def test_every_pod_has_an_account_and_only_the_driver_has_rights(shell):
    shell.driver_ends("Succeeded")
    shell.run(*SUBMIT)
    settings = shell.spark_settings()
    objects = list(yaml.safe_load_all((FOLDER / "accounts.yaml").read_text()))
    accounts = [item["metadata"] for item in objects if item["kind"] == "ServiceAccount"]
    driver = settings["spark.kubernetes.authenticate.driver.serviceAccountName"]
    others = {group["template"]["spec"]["serviceAccountName"] for group in GROUPS}
    others.add(settings["spark.kubernetes.authenticate.executor.serviceAccountName"])
    assert {account["name"] for account in accounts} == {driver, *others}
    assert {subject["name"] for item in objects for subject in item.get("subjects", [])} == {driver}
    assert driver not in others
    namespaces = {item["namespace"] for item in [*accounts, JOB["metadata"]]}
    assert namespaces == {settings["spark.kubernetes.namespace"]}


def test_the_ray_cluster_suits_the_jobs():
    assert CLUSTER["rayVersion"] == version("ray")
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert CLUSTER["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    assert all(g["minReplicas"] == g["replicas"] == g["maxReplicas"] > 0 for g in GROUPS[1:])
    containers = [group["template"]["spec"]["containers"][0] for group in GROUPS]
    assert len({container["image"] for container in containers}) == 1
    assert ["nvidia.com/gpu" in each["resources"]["limits"] for each in containers] == [False, False, True]


def test_ray_start_knows_every_parameter():
    printed = subprocess.check_output([Path(sys.executable).parent / "ray", "start", "--help"], text=True)
    used = {name for group in GROUPS for name in group["rayStartParams"]}
    assert used <= set(re.findall(r"--([a-z-]+)", printed))


@pytest.mark.parametrize("status", [0, 1])
def test_the_ray_job_reports_only_after_training_has_succeeded(shell, status):
    variables = yaml.safe_load(JOB["spec"]["runtimeEnvYAML"])["env_vars"]
    command = shlex.join(shlex.split(JOB["spec"]["entrypoint"]))  # KubeRay's shell, then `ray job submit`
    shell.stand_in("python", f"exit {status}")
    assert shell.run("bash", "-c", command, **variables).returncode == status
    assert shell.arguments("python") == ["-m", "ray_jobs.launch", variables["CONFIG"]]
    assert shell.arguments("tabfraud") == (None if status else ["report", variables["CONFIG"]])
