"""Finishes a run: the report's own stage first, then copies at the top of the work directory."""

import json
from typing import Any

from fraud_models.bundle.manifest import THRESHOLDS_FILE, Contents
from fraud_models.errors import InputError, suggestion
from fraud_models.learners.plan import Plan
from fraud_models.report.lineage import lineage
from fraud_models.storage.layout import MODEL, REPORT, REPORT_STAGE, RESULTS, STAGES
from fraud_models.storage.location import Location, to_json
from fraud_models.storage.stage import Stage, fingerprint


def publish_report(plan: Plan) -> dict[str, Any]:
    """An earlier run's report and model stay in that run's stage."""
    workdir = Location(plan.config.workdir)
    stage = _stage(plan)
    if not stage.done:
        from fraud_models.report.page import render
        from fraud_models.report.results import gather

        results, bundle = gather(plan)
        bundle.write(stage.folder / MODEL)
        stage.commit({RESULTS: to_json(results), REPORT: render("report.html.j2", results)})
    Contents.read(stage.folder / MODEL).publish(workdir / MODEL)
    for file in (REPORT, RESULTS):
        (workdir / file).write(stage.read(file))
    return json.loads(stage.read(RESULTS))


def publish_model(plan: Plan, model: str, folder: Location) -> None:
    """Writes the bundle of any of the plan's models, to an empty folder or over another bundle."""
    from fraud_models.bundle.export import make_bundle
    from fraud_models.report.measure import Evaluation

    if model not in plan.models:
        raise InputError(f"This run has no model {model!r}.{suggestion(model, plan.models)}")
    if folder.files() and not (folder.is_folder() and (folder / THRESHOLDS_FILE).is_file()):
        raise InputError(f"{folder} exists and is not a bundle. Name a new folder.")
    kept = Stage(_stage(plan).folder / f"{MODEL}-{model}")
    if not kept.done:
        make_bundle(plan, Evaluation.load(plan, "valid").best_fit(model)).write(kept.folder)
    Contents.read(kept.folder).publish(folder)


def _stage(plan: Plan) -> Stage:
    name = fingerprint(plan.tables.fingerprint, lineage(plan.config, plan.tables))
    return Stage(Location(plan.config.workdir) / STAGES / f"{REPORT_STAGE}{name}")
