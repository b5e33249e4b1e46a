"""`tabfraud` as a laptop's user starts it, with engines of its own."""

import json
import select
import signal
import socket

import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.config.load import load_config
from fraud_models.config.models import PAPER_MODELS
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.plan import Plan
from tests.end_to_end.watching import watch
from tests.support import ROLES, configure, simulated, tabfraud


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded") / "with space"
    folder.mkdir()
    rows = simulated(n_rows=1500, n_features=5, fraud_rate=0.15, block_rate=0.1, cg_rate=0.4)
    pq.write_table(rows.drop_columns("true_fraud"), folder / "traffic.parquet")
    cut_down = {"seeds": 1, "search": {"trials": 3}, "pretrain": {"epochs": 1}, "finetune": {"epochs": 1}}
    # Most trials of the paper's space cannot split so few rows. This seed's second trial can.
    configure(folder, ROLES, preset="paper", seed=28, resources={"cpus": 2, "workers": 2}, **cut_down)
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    """Interrupted in Spark, killed in Ray, and then left to finish."""
    return [
        watch(folder, "run", "run.yaml", stop_at="java", stop_with=signal.SIGINT),
        watch(folder, "run", "run.yaml", stop_at="ray::RayTrain", stop_with=signal.SIGKILL),
    ]


@pytest.fixture(scope="module")
def other_cluster():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(scope="module")
def finished_run(folder, runs, other_cluster):
    assert not (folder / "run/results.json").exists()
    runs[-1].survivors()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{other_cluster.getsockname()[1]}")
        watched = watch(folder, "run", "run.yaml")
    assert watched.status == 0, watched.printed
    return watched


def test_the_engines_stop_with_the_command(runs, finished_run):
    assert [run.status for run in runs] == [130, -signal.SIGKILL]
    assert "Traceback" not in runs[0].printed
    assert [run.survivors() for run in (*runs, finished_run)] == [[], [], []]


def test_the_engines_listen_on_loopback_only(runs, finished_run):
    listeners = set.union(*(run.listeners for run in (*runs, finished_run)))
    assert {"java", "raylet", "gcs_server", "ray::RayTrain"} <= {name[:13] for name, _ in listeners}
    assert [run.outside_listeners() for run in (*runs, finished_run)] == [[], [], []]


def test_a_cluster_that_the_environment_names_is_never_called(finished_run, other_cluster):
    assert select.select([other_cluster], [], [], 0)[0] == []


def test_all_nine_rows_of_table_2_run(folder, finished_run):
    results = json.loads((folder / "run/results.json").read_text())
    assert [model["name"] for model in results["models"]] == list(PAPER_MODELS)
    assert len(results["models"]) == 9
    assert results["selection"]["method"] == "paper"
    assert finished_run.printed.endswith(f"Report: {folder}/run/report.html\n")


def test_each_ap_is_that_of_the_models_scores_on_the_sources_labels(folder, finished_run):
    config = load_config(str(folder / "run.yaml"))
    plan = Plan.of(config, Tables.open(config))
    ids = read_columns(plan.tables, choice_rows(plan.tables, "test"), ["id"])["id"].to_pylist()
    label = pd.read_parquet(folder / "traffic.parquet").set_index("txn").is_fraud[ids].astype(int)
    expected = {
        fit.model: average_precision_score(label, read_scores(fit.work.stage(plan.tables), "test"))
        for fit in plan.fits
    }
    results = json.loads((folder / "run/results.json").read_text())
    assert {model["name"]: model["test_ap"] for model in results["models"]} == pytest.approx(expected)
    # After one epoch on a few hundred rows, a network need not beat guessing. The trees must.
    assert min(ap for name, ap in expected.items() if name.startswith("lgbm")) > 2 * label.mean()


def test_a_finished_run_starts_no_engine_and_its_model_scores_new_rows(folder, finished_run):
    again = watch(folder, "run", "run.yaml")
    assert (again.status, again.listeners) == (0, set())
    new = simulated(n_rows=2000, n_features=5, fraud_rate=0.15, seed=1).to_pandas()
    new.drop(columns=["is_fraud", "in_cg", "was_blocked", "ts"]).to_csv(folder / "new.csv", index=False)
    assert tabfraud("score", "run/model", "new.csv", "-o", "scores.csv", cwd=folder).returncode == 0
    scores = pd.read_csv(folder / "scores.csv")
    assert scores.txn.tolist() == new.txn.tolist()
    assert scores.score[new.true_fraud == 1].mean() > scores.score[new.true_fraud == 0].mean()


def test_a_study_runs_on_ray(folder, finished_run):
    done = tabfraud(
        "study", "run.yaml", "--set", "models=[lgbm-cg]", "--set", "study.shares=[0.5]", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    (model,) = json.loads((folder / "run/study.json").read_text())["models"]
    assert [point["share"] for point in model["points"]] == [0.5, 1.0]


def test_more_workers_than_exist_is_an_error_from_the_job(folder, finished_run):
    done = tabfraud(
        "finetune", "run.yaml", "--set", "finetune.epochs=2", "--set", "resources.workers=3", cwd=folder
    )
    assert done.returncode == 2
    assert "room for 2" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["resources.workers=3"], "3 CPU worker"),
        (["resources.gpu=true", "resources.workers=99"], "99 GPU worker"),
    ],
)
def test_a_run_refuses_them_before_any_engine_starts(folder, settings, message):
    watched = watch(folder, "run", "run.yaml", "--set=workdir=new", *(f"--set={each}" for each in settings))
    assert (watched.status, watched.listeners) == (2, set())
    assert message in watched.printed
