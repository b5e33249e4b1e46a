"""Logs the published release to MLflow, and registers it. A release that is there already is only made current."""

import argparse
import os
import re
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fraud_models import __version__
from fraud_models.bundle.manifest import Contents
from fraud_models.config.keys import flattened, with_settings
from fraud_models.config.schema import Config
from fraud_models.errors import TabfraudError
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.stores import fill_store
from fraud_models.progress import say
from fraud_models.storage.layout import MODEL, REPORT, RESULTS, STAGES
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

ALIAS, RELEASE_TAG = "current", "tabfraud.release"
# MLflow reports to its makers unless this is set when it is imported.
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# MLflow's own patience lasts minutes.
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def log_release(config: Config) -> None:
    os.environ.update(_PATIENCE | dict(os.environ) | NO_TELEMETRY)
    import mlflow
    from mlflow.exceptions import MlflowException
    from requests import RequestException

    assert config.mlflow
    workdir, name = Location(config.workdir), config.mlflow.registered_model
    bundle = Contents.read(workdir / MODEL)
    mlflow.set_tracking_uri(config.mlflow.tracking_uri)
    mlflow.set_registry_uri(config.mlflow.tracking_uri)
    try:
        client = mlflow.MlflowClient()
        known = client.search_model_versions(f"tags.`{RELEASE_TAG}` = '{bundle.release}'")
        if not (registered := next((each for each in known if each.name == name), None)):
            mlflow.set_experiment(config.mlflow.experiment)
            tags = {RELEASE_TAG: bundle.release, "tabfraud.model": bundle.manifest["name"]}
            with mlflow.start_run(run_name=bundle.manifest["lineage"].get("day") or "run", tags=tags) as run:
                results = _results_of(workdir, bundle)
                cut = results and results.get("time_budget")
                used = with_settings(config, cut["settings"]) if cut else config
                mlflow.log_params(_parameters(used.model_dump(mode="json", exclude={"mlflow"})))
                if results:
                    _log_comparison(client, run.info, workdir, results)
                with tempfile.TemporaryDirectory() as folder:
                    mlflow.log_artifacts(save_model(workdir, bundle, Path(folder)), MODEL)
            if not any(each.name == name for each in client.search_registered_models(f"name = {name!r}")):
                client.create_registered_model(name)
            source = f"{run.info.artifact_uri}/{MODEL}"
            registered = client.create_model_version(name, source, run.info.run_id, tags=tags)
        client.set_registered_model_alias(name, ALIAS, registered.version)
    except (MlflowException, RequestException) as error:
        raise TabfraudError(f"{config.mlflow.tracking_uri} failed: {str(error)[:300]}") from None
    say("note", f"In MLflow: models:/{name}/{registered.version}")


def _results_of(workdir: Location, bundle: Contents) -> dict[str, Any] | None:
    """Those of the run that made the bundle, if one did."""
    results = (workdir / RESULTS).read_json() if (workdir / RESULTS).is_file() else None
    return results if results and results["shipped"].get("release") == bundle.release else None


def _log_comparison(client: Any, run: Any, workdir: Location, results: dict[str, Any]) -> None:
    """Each model is a child run, whose steps are its trials."""
    from mlflow.entities import Metric, Param

    client.log_text(run.run_id, (workdir / REPORT).read().decode(), REPORT)
    client.log_dict(run.run_id, results, RESULTS)
    for model in results["models"]:
        figures = [
            Metric(key, model[key], run.start_time, 0) for key in ("test_ap", "valid_ap", "difference")
        ]
        if model["name"] == results["recommended"]:
            client.log_batch(run.run_id, figures)
        parent = {"mlflow.parentRunId": run.run_id}
        child = client.create_run(run.experiment_id, run_name=model["name"], tags=parent).info.run_id
        if model["search"] and (search := Stage(workdir / STAGES / model["search"])).done:
            trials = search.manifest["trials"]
            client.log_dict(child, {"trials": trials}, "trials.json")
            figures += [
                Metric(f"trial.rung_{trial['rung']}.{key}", trial[key], run.start_time, trial["number"])
                for trial in trials
                for key in trial.keys() & {"valid_ap", "valid_loss"}
            ]
        client.log_batch(child, figures, [Param(*each) for each in _parameters(model["settings"]).items()])
        client.set_terminated(child)


def save_model(workdir: Location, bundle: Contents, folder: Path) -> str:
    import mlflow.pyfunc

    bundle.write(copy := Location(folder / "bundle"))
    if not bundle.manifest.get("history_store"):
        fill_store(workdir, bundle, copy)
    mlflow.pyfunc.save_model(
        folder / MODEL,
        loader_module="fraud_models.tracking.pyfunc",
        data_path=copy.path,
        # tabfraud itself is in no package index, where anyone could publish a package of its name.
        pip_requirements=[f"{name}=={version(name)}" for name in ("lightgbm", "onnxruntime", "pyarrow")],
        metadata={"tabfraud": __version__, "release": bundle.release},
    )
    return str(folder / MODEL)


def _parameters(settings: dict[str, Any]) -> dict[str, str]:
    return {
        re.sub(r"[^\w.-]", "_", key): str(value)[:500]
        for key, value in flattened(settings)
        if value not in (None, [], {})
    }


def _job(config: Config, _: argparse.Namespace) -> None:
    log_release(config)


if __name__ == "__main__":
    run_job(job_parser(__doc__), _job)
