import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from fraud_models import load_bundle
from fraud_models.tracking.log import NO_TELEMETRY
from tests.servers import free_port, mlflow_server, serving
from tests.support import tabfraud


def test_a_run_survives_a_server_that_is_down_and_is_then_logged_once_and_scores_alike(
    finished, traffic, tmp_path, monkeypatch
):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    import mlflow

    workdir, port = shutil.copytree(finished.config.workdir, tmp_path / "run"), free_port()
    uri = f"http://127.0.0.1:{port}"
    config = [
        f"{finished.config.workdir}.yaml",
        f"--set=workdir={workdir}",
        f"--set=mlflow.tracking_uri={uri}",
    ]

    def command(*arguments):
        done = tabfraud(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert "not in MLflow" in command("report", *config)["warnings"][-1]
    results = json.loads((workdir / "results.json").read_text())
    (workdir / "results.json").write_text(
        json.dumps(results | {"time_budget": {"settings": {"search.max_trees": 70}}})
    )
    with mlflow_server(tmp_path, port):
        for name in ("register", "report"):
            assert (reported := command(name, *config))["warnings"] == []
        mlflow.set_tracking_uri(uri)
        client = mlflow.MlflowClient()
        (version,) = client.search_model_versions()
        runs = {
            run.info.run_name: run
            for run in client.search_runs(client.get_experiment_by_name("tabfraud").experiment_id)
        }
        assert runs.keys() == {"run", *finished.models}
        assert runs["run"].data.params["search.trials"] == "5"
        assert runs["run"].data.params["search.max_trees"] == "70"
        assert runs["lgbm-cg"].data.metrics["test_ap"] == reported["leaderboard"][0]["test_ap"]
        assert len(client.get_metric_history(runs["lgbm-cg"].info.run_id, "trial.rung_0.valid_ap")) == 5
        assert "report.html" in [each.path for each in client.list_artifacts(version.run_id)]
        (tmp_path / "fetched").mkdir()
        registered = mlflow.pyfunc.load_model("models:/tabfraud@current", dst_path="fetched")
    assert not [file for file in Path("fetched").rglob("*") if file.suffix in (".pkl", ".pickle")]

    rows = traffic[-200:].to_pandas()
    expected = load_bundle(workdir / "model").score(rows)
    np.testing.assert_array_equal(registered.predict(rows)["score"], expected)
    rows.to_parquet("rows.parquet")
    command("score", workdir / "model", "rows.parquet", "-o", "scores.parquet")
    np.testing.assert_array_equal(pd.read_parquet("scores.parquet").score, expected)
    with serving(workdir / "model", tmp_path / "serve.log") as server:
        answers = server.post("/score", traffic[-200:].to_pylist())[1]
    np.testing.assert_array_equal([each["score"] for each in answers], expected)
