"""The local cluster: Spark on two workers and Ray on two nodes, which share nothing but an S3 store."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fraud_models import load_bundle
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.storage.lock import NETWORKS, TREES, exclusive
from fraud_models.toolchain import cache_folder
from infra.local_cluster import UNSET, Cluster
from tests.end_to_end.watching import descendants, is_alive, is_free, progress, until
from tests.support import QUICK, ROLES, TABFRAUD, outcome, tabfraud

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
STORE = Location("s3://tabfraud")
CONFIG, WORKDIR = STORE / "configs/run.yaml", STORE / "a run"
SETTINGS = {
    "workdir": "../a run",
    "data": {"source": "s3a://tabfraud/traffic", **ROLES},
    "split": QUICK["split"],
    "models": ["lgbm-sr", "ft-small-ssl", "blend"],
    "seeds": 1,
    "search": {"trials": 120},  # so that a node is lost in their midst
    "pretrain": {"epochs": 5, "batch_size": 64},
    "finetune": {"epochs": 4, "batch_size": 32},
    "resources": {"workers": 2},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, traffic):
    folder = tmp_path_factory.mktemp("cluster")
    script = [sys.executable, ROOT / "infra/local_cluster.py", "--folder", folder]
    with pytest.MonkeyPatch.context() as patch:
        try:
            exports = subprocess.run([*script, "start"], check=True, stdout=subprocess.PIPE, text=True).stdout
            cluster = Cluster.at(folder)
            assert [line.partition("=")[0] for line in exports.splitlines()[1:]] == [
                f"export {name}" for name in cluster.environment
            ]
            for name in UNSET:
                patch.delenv(name, raising=False)
            for name, value in cluster.environment.items():
                patch.setenv(name, value)
            (folder / "cache").mkdir()  # it gets the logs of commands
            (folder / "cache/jars").symlink_to(cache_folder() / "jars")
            patch.setenv("TABFRAUD_CACHE", str(folder / "cache"))
            rows = traffic.drop_columns("true_fraud")
            write_deltalake("s3://tabfraud/traffic", rows, storage_options={"AWS_ALLOW_HTTP": "true"})
            CONFIG.write(json.dumps(SETTINGS).encode())
            yield cluster
            family = descendants(cluster.keeper)
        finally:
            subprocess.run([*script, "stop"], check=False)
    assert not any(map(is_alive, family))


class Job:
    def __init__(self, cluster, name, *command):
        self.log = cluster.folder / f"job-{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cluster.folder)

    def once(self, condition):
        until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()[-5000:]

    def finish(self):
        assert self.process.wait(1200) == 0, self.log.read_text()[-5000:]
        return self.log.read_text()


def submit(cluster, stage):
    return Job(cluster, stage, "ray", "job", "submit", "--", "python", "-m", f"ray_jobs.{stage}", CONFIG.uri)


def stored(kind, name):
    files = (WORKDIR / "stages").files()
    return {file.path: file.mtime_ns for file in files if f"/{kind}-" in file.path and name in file.path}


def second_node(cluster):
    raylets = descendants(cluster.keeper, "raylet/raylet")  # a child that has just been forked looks the same
    nodes = [raylet for raylet in cluster.keeper.children() if raylet in raylets]
    return max(nodes, key=psutil.Process.create_time)


def kill_second_node(cluster):
    raylet = second_node(cluster)
    for process in [raylet, *descendants(raylet)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="module")
def disturbed(cluster):
    """The four jobs, each of which loses a part of the cluster. Gives what each printed, and what was seen."""
    seen = {}
    job = Job(cluster, "tables", "spark-submit", ROOT / "spark_jobs/build_tables.py", CONFIG.uri)
    job.once(lambda: progress(job.log, "Building the tables"))
    seen["second run"] = tabfraud("report", CONFIG)
    job.once(lambda: 2 in progress(job.log, "Building the tables"))
    job.once(lambda: re.search("Starting task.*", job.log.read_text().rpartition("tables 2/4")[2]))
    seen["executors"] = descendants(cluster.keeper, "CoarseGrainedExecutorBackend")
    seen["executors"][0].kill()
    seen["tables"] = job.finish()

    job = submit(cluster, "tune")
    job.once(lambda: len(stored("search", "trials/")) >= 6)
    seen["trials"], node = stored("search", "trials/"), second_node(cluster)
    job.once(lambda: descendants(node, "ray::LightGBMTrial.train"))
    kill_second_node(cluster)
    seen["tune"] = job.finish()

    job = submit(cluster, "pretrain")
    job.once(lambda: stored("pretraining", "checkpoint"))
    time.sleep(0.1)  # into the next epoch
    workers = descendants(cluster.keeper, "ray::RayTrainWorker")
    workers[0].suspend()  # or training might end meanwhile
    seen["nodes"] = {worker.ppid() for worker in workers}
    family, sockets = {process.pid for process in descendants(cluster.keeper)}, psutil.net_connections("tcp")
    seen["listeners"] = {s.laddr.ip for s in sockets if s.pid in family and s.status == psutil.CONN_LISTEN}
    workers[0].kill()
    seen["pretrain"] = job.finish()

    job = submit(cluster, "finetune")
    job.once(lambda: stored("finetuning", "checkpoint"))
    kill_second_node(cluster)
    seen["finetune"] = job.finish()
    Job(cluster, "report", TABFRAUD, "report", CONFIG.uri).finish()
    return seen


def test_the_work_is_spread_over_the_cluster_and_stays_on_loopback(disturbed):
    assert (len(disturbed["executors"]), len(disturbed["nodes"])) == (2, 2)
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in disturbed["listeners"])


def test_losing_an_executor_a_worker_and_nodes_changes_no_result(cluster, disturbed):
    assert "Lost executor" in disturbed["tables"]
    assert all("was cut short" in disturbed[stage] for stage in ("tune", "pretrain", "finetune"))
    settings = [
        "workdir=s3://tabfraud/undisturbed",
        f"resources.spark_master=spark://{cluster.address('spark')}",
        f"resources.ray_address={cluster.address('ray')}",
    ]
    Job(cluster, "run", TABFRAUD, "run", CONFIG.uri, *(f"--set={each}" for each in settings)).finish()
    assert outcome(WORKDIR.uri) == outcome("s3://tabfraud/undisturbed")
    results = outcome(WORKDIR.uri)[1]
    assert min(model["test_ap"] for model in results["models"]) > 2 * results["test"]["fraud_rate"]


def test_finished_trials_and_epochs_are_not_redone(cluster, disturbed):
    assert disturbed["trials"].items() <= stored("search", "trials/").items()
    for stage, task in (("pretrain", "Pre-training"), ("finetune", "Training")):
        assert progress(cluster.folder / f"job-{stage}.log", f"{task} ft-small-ssl").count(0) == 1


def test_a_second_run_is_refused_while_a_submitted_job_works(disturbed):
    assert disturbed["second run"].returncode == 2
    assert "Another tabfraud run" in disturbed["second run"].stderr


def test_a_node_that_is_not_replaced_is_not_waited_for_for_ever(cluster):
    code = "import ray; from ray_jobs.resources import *; ray.init(); wait_for_room(Layout(999, 1, False), 1)"
    environment = os.environ | {"RAY_ADDRESS": cluster.address("ray")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "no longer has room for 999" in done.stderr


def test_training_waits_while_another_job_holds_the_cluster(cluster, disturbed, monkeypatch):
    code = f"""
import ray
ray.init({cluster.address("ray")!r})
ray.get(ray.util.placement_group([{{"CPU": 1}}]).ready())
print("holding", flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert b"holding\n" in other.stdout
        monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "2")
        settings = f"--set=resources.ray_address={cluster.address('ray')}", "--set=pretrain.epochs=1"
        job = Job(cluster, "waiting", TABFRAUD, "pretrain", CONFIG.uri, *settings)
        job.once(lambda: "Still waiting for room" in job.log.read_text())
        other.communicate(b"\n")
    assert "cut short" not in job.finish()


def holder(workdir):
    code = f"""
import signal, time
from fraud_models.storage.lock import *
signal.signal(signal.SIGTERM, signal.default_int_handler)
with exclusive(Location({workdir.uri!r}), [TREES]):
    print(flush=True)
    time.sleep(100)
"""
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_a_run_that_was_paused_for_too_long_stops(cluster):
    workdir = STORE / "paused"
    first = holder(workdir)
    with (
        exclusive(workdir, [NETWORKS]),
        pytest.raises(InputError, match="Another"),
        exclusive(workdir, [TREES]),
    ):
        pass
    first.send_signal(signal.SIGSTOP)
    with exclusive(workdir):
        first.send_signal(signal.SIGCONT)
        assert b"another has taken" in first.communicate(timeout=30)[1]
    assert not workdir.files()


def test_a_commands_job_holds_the_work_directory_until_the_command_is_killed(cluster):
    workdir = STORE / "killed"
    job = Job(cluster, "killed", TABFRAUD, "prepare", CONFIG.uri, f"--set=workdir={workdir}")
    job.once(lambda: descendants(job.process, "SparkSubmit"))
    try:
        job.process.send_signal(signal.SIGSTOP)
        descendants(job.process, "SparkSubmit")[0].suspend()  # or the job might finish
        time.sleep(8)
        assert not is_free(workdir)
        family = descendants(job.process)
    finally:
        job.process.kill()
    deadline = time.monotonic() + 10
    until(lambda: is_free(workdir) and not any(map(is_alive, family)), 10)  # the job may renew once more
    assert time.monotonic() < deadline


def test_updates_erasure_and_scoring_work_in_the_store_with_keys_from_a_profile(cluster, traffic, tmp_path):
    """Spark is embedded here."""
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    (tmp_path / "keys").write_text("[default]\n" + "".join(f"{k.lower()}={v}\n" for k, v in keys.items()))
    profile = {name: value for name, value in os.environ.items() if name not in (*keys, "SPARK_CONF_DIR")}
    profile["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "keys")

    def run(*arguments):
        done = subprocess.run([TABFRAUD, *arguments], env=profile, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    daily, rows = STORE / "daily", traffic.to_pandas()
    config = (STORE / "configs/daily.yaml").uri
    source = {
        "workdir": daily.uri,
        "data": SETTINGS["data"] | {"label_delay": "0"},
        "daily": {"retention": "30d"},
    }
    source["search"] = {"trials": 4}
    Location(config).write(json.dumps(source).encode())
    run("update", config, "--as-of=2024-01-11")
    assert "Erased 1 row" in run("erase", config, "--id", rows.txn[0])
    assert "Model for 2024-01-12" in run("update", config, "--as-of=2024-01-12")
    assert "2024-01-11" in run("rollback", config)
    tables = [Source.open((daily / f"daily/tables/{name}").uri) for name in ("cg", "no_cg", "unlabelled")]
    ids = [id_ for table in tables for batch in table.batches(["id"]) for id_ in batch["id"].to_pylist()]
    assert sorted(ids) == rows.txn[1:][rows.ts < pd.Timestamp("2024-01-12", tz="UTC")].tolist()

    run("score", (daily / "model").uri, "s3://tabfraud/traffic", "-o", "s3://tabfraud/scores.parquet")
    scores = pa.Table.from_batches(Source.open("s3://tabfraud/scores.parquet").batches())
    np.testing.assert_allclose(scores["score"], load_bundle((daily / "model").uri).score(rows), atol=1e-6)


def test_wrong_keys_are_an_error_that_does_not_show_them(cluster, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    done = tabfraud("run", CONFIG)
    assert done.returncode == 1
    assert "ACCESS_DENIED" in done.stderr
    assert not re.search(f"Traceback|not-the-secret|{cluster.keys['access']}", done.stderr)


def test_no_key_reaches_a_log_a_report_or_a_bundle(cluster, disturbed):
    logs = [*cluster.folder.glob("*.log"), *cluster.folder.glob("spark-worker-*/*/*/std*")]
    logs += [file for name in ("ray", "cache/logs") for file in (cluster.folder / name).resolve().rglob("*")]
    contents = {file: file.read_bytes() for file in logs if file.is_file()}
    contents |= {file.path: Location(f"s3://{file.path}").read() for file in STORE.files()}
    assert {"raylet.out", "stderr", "report.html", "manifest.json"} <= {Path(name).name for name in contents}
    keys = "|".join(cluster.keys.values()).encode()
    assert [name for name, content in contents.items() if re.search(keys, content)] == []
