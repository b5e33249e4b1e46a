import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psutil

from fraud_models.config.schema import Resources
from fraud_models.config.training import Search
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.networks.trainer import CHECKPOINT_FILE
from fraud_models.lifecycle.plan import Plan
from fraud_models.storage.location import Location
from ray_jobs.training import Trainer


def replanned(finished, folder, **changes):
    config = finished.config.model_copy(update={"workdir": str(folder), **changes})
    return Plan.of(config, replace(finished.tables, stages=Location(str(folder)) / "stages"))


def test_only_large_networks_are_shared_among_workers_unless_workers_are_asked_for(finished, tmp_path):
    def engines(**resources):
        models = ("ft-small-ssl", "tabm-imputed", "ft-base-ssl")
        plan = replanned(finished, tmp_path, models=models, resources=Resources(**resources))
        return {(model, plan.engine_of(work)) for work, model in plan.work(NetworkWork).items()}

    assert engines() == {("ft-small-ssl", "task"), ("tabm-imputed", "task"), ("ft-base-ssl", "train")}
    assert {engine for _, engine in engines(workers=2) | engines(gpu=True)} == {"train"}


def test_small_networks_side_by_side_equal_those_of_one_core_though_a_process_is_killed(
    finished, tmp_path, capfd
):
    plan = replanned(
        finished, tmp_path, models=("tabm-imputed", "ft-small-imputed"), resources=Resources(cpus=2)
    )
    over = threading.Event()

    def kill_a_worker():
        while not over.is_set() and not list(tmp_path.glob(f"stages/*/{CHECKPOINT_FILE}")):
            time.sleep(0.01)
        workers = [child for child in psutil.Process().children() if "spawn_main" in str(child.cmdline())]
        max(workers, key=psutil.Process.create_time).kill()

    threading.Thread(target=kill_a_worker).start()
    try:
        with Trainer(plan.config) as train:
            train(plan)
    finally:
        over.set()
    assert "was cut short" in capfd.readouterr().out
    for work in plan.work(NetworkWork):
        assert work.stage(plan.tables).manifest == work.stage(finished.tables).manifest


def test_a_worker_that_dies_while_idle_is_replaced(finished, tmp_path):
    plan = replanned(finished, tmp_path, models=("lgbm-cg",), search=Search(trials=1))
    with Trainer(plan.config) as train:
        worker = psutil.Process(train.workers.submit("lightgbm", 1, os.getpid).result())
        worker.kill()
        worker.wait(60)
        train(plan)
    assert plan.finish()


def test_workers_end_with_a_job_that_is_killed():
    """Its output ends only once they have gone."""
    job = "import os, ray_jobs.tasks as t; w = t.LocalWorkers(1); w.submit('', 1, os.getpid).result()"
    job += "; os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", job], capture_output=True, timeout=300).returncode == -9
