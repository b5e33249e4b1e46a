"""The four jobs as a cluster's user starts them: a real spark-submit, and ray job submit on a head node."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from deltalake import DeltaTable

from fraud_models import load_bundle
from fraud_models.data.tables.tables import SPLITS, TABLES, Tables
from fraud_models.learners.networks.learners import Finetuning, Pretraining
from fraud_models.learners.networks.trainer import ENCODER_FILE, NetworkTrainer
from fraud_models.learners.networks.training.checkpoint import load_weights
from fraud_models.learners.trees.learner import Boosting, Search
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.lifecycle.trained import Trained
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from fraud_models.toolchain import DELTA_SETTINGS, java_home, spark_jars
from infra.local_cluster import free_ports
from ray_jobs.cluster import loopback_environment
from tests.support import QUICK, ROLES, configure, tabfraud

BIN, ROOT = Path(sys.executable).parent, Path(__file__).parents[2]
N_TRIALS = 30  # enough to outlast the second actor's start
CLUSTER_DEFAULTS = {  # as a team's own spark-defaults.conf may have them
    "spark.databricks.delta.autoCompact.enabled": "true",
    "spark.databricks.delta.autoCompact.minNumFiles": "2",
    "spark.databricks.delta.optimizeWrite.enabled": "true",
    "spark.databricks.delta.properties.defaults.columnMapping.mode": "name",
    "spark.databricks.delta.properties.defaults.enableDeletionVectors": "true",
    "spark.databricks.delta.properties.defaults.enableRowTracking": "true",
    "spark.databricks.delta.properties.defaults.randomizeFilePrefixes": "true",
    "spark.databricks.delta.stats.collect": "false",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "true",
    "spark.sql.files.maxRecordsPerFile": "500",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MILLIS",
    "spark.sql.session.timeZone": "Asia/Tokyo",
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
}


def run(command, environment):
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Head:
    def __init__(self, folder):
        self.environment = os.environ | loopback_environment(folder / "home")
        self.environment["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        port, self.gcs_port, client_port, agent_port = islice(free_ports(), 4)
        self.address = f"http://127.0.0.1:{port}"
        options = [
            f"--port={self.gcs_port}",
            f"--dashboard-port={port}",
            f"--temp-dir={folder}",
            "--num-cpus=2",
        ]
        options += [f"--ray-client-server-port={client_port}", f"--dashboard-agent-listen-port={agent_port}"]
        command = [BIN / "ray", "start", "--head", "--block", "--object-store-memory=100000000", *options]
        self.process = subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL)

    def wait_until_ready(self):
        for _ in range(240):
            with suppress(OSError):
                if self.get("nodes"):
                    return
            time.sleep(0.5)
        pytest.fail("The head node did not start.")

    def get(self, what):
        token = Path(self.environment["RAY_AUTH_TOKEN_PATH"]).read_text()
        url = f"{self.address}/api/v0/{what}?limit=10000"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
            return json.load(answer)["data"]["result"]["result"]

    def submit(self, module, config_file):
        command = [BIN / "ray", "job", "submit", "--address", self.address, "--", "python", "-m", module]
        return run([*command, config_file], self.environment)

    def stop(self):
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def head():
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    head = Head(folder)
    try:
        head.wait_until_ready()
        yield head
    finally:
        head.stop()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    return tmp_path_factory.mktemp("submitted") / "run.yaml"


@pytest.fixture(scope="module")
def plan(traffic, config_file):
    """After the table job. Pre-training takes one step, on all rows at once."""
    pq.write_table(traffic.drop_columns("true_fraud"), config_file.parent / "traffic.parquet")
    config = configure(
        config_file.parent,
        ROLES,
        split=QUICK["split"],
        models=["lgbm-cg", "lgbm-sr", "ft-small-ssl", "ft-small-dml", "blend"],
        seeds=1,
        search={"trials": N_TRIALS},
        pretrain={"epochs": 1, "batch_size": 4096, "rows": "cg_plus_frauds"},
        finetune={"epochs": 2},
        networks={"dropout": False, "mixed_precision": False},
        resources={"workers": 2},
    )
    settings = {
        **DELTA_SETTINGS,
        **CLUSTER_DEFAULTS,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
    }
    command = [BIN / "spark-submit", "--master", "local[2]", "--jars", ",".join(map(str, spark_jars()))]
    command += [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_HOME": str(java_home()),
    }
    environment["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    run([*command, ROOT / "spark_jobs/build_tables.py", config_file], os.environ | environment)
    return Plan.of(config, Tables.open(config))


@pytest.fixture(scope="module")
def logs(plan, head, config_file):
    return {job: head.submit(f"ray_jobs.{job}", config_file) for job in ("tune", "pretrain", "finetune")}


@pytest.fixture(scope="module")
def alone(plan, tmp_path_factory):
    """The tables of a copy of the run, trained by one worker in this process."""
    folder = tmp_path_factory.mktemp("alone") / "tables"
    shutil.copytree(plan.tables.stage.folder.path, folder)
    tables = replace(plan.tables, stage=Stage(Location(folder)))
    train_here(replace(plan, tables=tables))
    return tables


def test_a_clusters_own_defaults_change_no_stored_file(plan, build, tmp_path):
    own = build(plan.config.model_copy(update={"workdir": str(tmp_path)}))
    for table, split in product(TABLES, SPLITS):
        theirs, ours = (
            [pq.read_table(f.location.path) for f in t.files(table, split)] for t in (plan.tables, own)
        )
        assert theirs == ours != []
    assert len({str(DeltaTable(f"{t.stage.folder}/cg").protocol()) for t in (plan.tables, own)}) == 1


def test_the_report_finishes_the_run(plan, logs, config_file):
    assert tabfraud("report", config_file).returncode == 0
    results = json.loads(Path(plan.config.workdir, "results.json").read_text())
    assert [model["name"] for model in results["models"]] == plan.models
    shipped = load_bundle(f"{plan.config.workdir}/model").manifest
    assert (shipped["name"], shipped["lineage"]["refit"]) == (results["recommended"], True)
    assert f"Training {shipped['name']} again" in logs["finetune"]
    assert min(model["test_ap"] for model in results["models"]) > 2 * results["test"]["fraud_rate"]


def test_trials_show_in_the_dashboard_and_each_has_a_tensorboard_log(plan, logs, head):
    names = [f"{model}-trial-{number:03}" for model in ("lgbm-cg", "lgbm-sr") for number in range(N_TRIALS)]
    steps = [
        task for task in head.get("tasks") if task["name"].endswith(".train") and task["state"] == "FINISHED"
    ]
    assert len(steps) == sum(
        len(work.stage(plan.tables).manifest["trials"]) for work in plan.work(Search)
    ) + len(plan.work(Boosting))
    trial_actors = {actor["actor_id"] for actor in head.get("actors") if "LightGBMTrial" in str(actor)}
    assert {task["actor_id"] for task in steps} <= trial_actors
    assert len({task["actor_id"] for task in steps}) >= 2  # both cores took part
    (folder,) = Path(plan.config.workdir, "tune").iterdir()
    assert f"tensorboard --logdir {folder}" in logs["tune"]
    assert head.address in logs["tune"]
    for name in names:
        (events,) = folder.glob(f"{name}*/events.out.tfevents.*")
        assert b"valid_ap" in events.read_bytes()
        assert b"learning_rate" in events.read_bytes()


def test_the_search_on_ray_gives_the_models_of_a_plain_loop(plan, logs, alone):
    for work in plan.work(Boosting):
        assert work.stage(plan.tables).manifest == work.stage(alone).manifest


@pytest.mark.parametrize("objective", ["ssl", "dml"])
def test_two_workers_take_the_same_step_as_one(plan, logs, alone, objective):
    (work,) = (work for work in plan.work(Pretraining) if work.objective == objective)
    two, one = work.stage(plan.tables), work.stage(alone)
    assert (two.manifest["workers"], one.manifest["workers"]) == (2, 1)
    assert two.manifest["history"][0] == pytest.approx(one.manifest["history"][0], abs=1e-5)

    trainer = NetworkTrainer(alone, torch.device("cpu"))
    encoders = [trainer.build(work).encoder for _ in range(3)]
    load_weights(encoders[0], two.read(ENCODER_FILE))
    load_weights(encoders[1], one.read(ENCODER_FILE))
    after_two, after_one, before = (
        torch.nn.utils.parameters_to_vector(e.parameters()).detach() for e in encoders
    )
    assert (after_two - after_one).abs().max() < 1e-5 < (after_one - before).abs().max() / 2


def test_two_workers_score_every_row_in_order(plan, logs):
    tables = plan.tables
    for work in plan.work(Finetuning):
        exported = Trained.of_stage(work.stage(tables), tables.transform)
        for split, expected in work.score(tables, exported.margins).items():
            np.testing.assert_allclose(read_scores(work.stage(tables), split), expected, atol=1e-4)


def test_two_workers_fine_tune_as_one_does(plan, logs, alone):
    """By their losses. One rounding can flip a ReLU, after which single rows' scores drift apart."""
    for work in plan.work(Finetuning):
        two, one = (work.stage(tables).manifest for tables in (plan.tables, alone))
        assert (two["workers"], one["workers"]) == (2, 1)
        for found, expected in zip(two["history"], one["history"], strict=True):
            assert found == pytest.approx(expected, rel=5e-3)


def test_the_command_uses_a_configured_cluster(plan, logs, head, config_file):
    settings = [f"resources.ray_address=127.0.0.1:{head.gcs_port}", "models=[lgbm-pooled]", "search.trials=2"]
    n_actors = len(head.get("actors"))
    run([BIN / "tabfraud", "tune", config_file, *(f"--set={s}" for s in settings)], head.environment)
    assert len(head.get("actors")) > n_actors


def test_more_workers_than_a_configured_cluster_has_are_refused_before_spark(
    plan, head, config_file, tmp_path
):
    settings = [
        f"resources.ray_address=127.0.0.1:{head.gcs_port}",
        "resources.workers=99",
        f"workdir={tmp_path}",
    ]
    command = [BIN / "tabfraud", "run", config_file, *(f"--set={s}" for s in settings)]
    done = subprocess.run(command, env=head.environment, capture_output=True, text=True, timeout=1200)
    assert (done.returncode, "99 CPU worker" in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "logs/spark.log").exists()
