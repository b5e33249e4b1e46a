import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from fraud_models.config.schema import Resources
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import Finetuning
from fraud_models.lifecycle.plan import Plan
from ray_jobs import check_resources
from ray_jobs.resources import Layout, worker_layout
from tests.support import QUICK, ROLES, configure

LAPTOP = [(4, 1)]


def test_a_gpu_that_works_is_used():
    assert worker_layout(Resources(), LAPTOP, lambda: None) == Layout(1, 4, gpu=True)


def test_a_gpu_that_does_not_work_gives_way_to_the_cores(capsys):
    assert worker_layout(Resources(), LAPTOP, lambda: "Too old a driver") == Layout(4, 1, gpu=False)
    assert "train on CPUs, since torch cannot use the GPU through CUDA: Too old" in capsys.readouterr().out


def test_a_gpu_that_was_asked_for_and_does_not_work_is_refused():
    with pytest.raises(InputError, match=r"resources\.gpu is true.*Too old a driver"):
        worker_layout(Resources(gpu=True), LAPTOP, lambda: "Too old a driver")


@pytest.mark.parametrize(("gpu", "machines"), [(False, LAPTOP), (None, [(4, 0)])])
def test_no_gpu_is_tried_where_none_would_be_used(gpu, machines):
    layout = worker_layout(Resources(gpu=gpu), machines, lambda: pytest.fail("A GPU was tried."))
    assert layout == Layout(4, 1, gpu=False)


def test_the_check_before_spark_counts_cores_where_a_listed_gpu_does_not_work(tmp_path, monkeypatch):
    import torch

    if torch.cuda.is_available():
        pytest.skip("This machine's GPU works.")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"3 CPU worker.*room for 2"):
        check_resources.main(configure(tmp_path, ROLES, resources={"cpus": 2, "workers": 3}))


@pytest.mark.slow
def test_networks_train_on_cpus_where_ray_counts_a_gpu_without_cuda(build, traffic, tmp_path):
    """As on a Mac with Apple silicon."""
    pq.write_table(traffic.drop_columns("true_fraud"), tmp_path / "traffic.parquet")
    settings = {"models": ["ft-base"], "seeds": 1, "finetune": {"epochs": 1}, "resources": {"cpus": 2}}
    config = configure(tmp_path, ROLES, **QUICK | settings)
    build(config)
    done = subprocess.run(
        [sys.executable, "-m", "ray_jobs.finetune", tmp_path / "run.yaml"],
        env=os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Networks train on CPUs" in done.stdout
    assert "cut short" not in done.stdout
    plan = Plan.of(config, Tables.open(config))
    assert [work.stage(plan.tables).manifest["workers"] for work in plan.work(Finetuning)] == [2]
