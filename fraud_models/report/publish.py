"""Finishes a run: the report's own stage first, then copies at the top of the work directory."""

import json
from typing import Any

from fraud_models.models.plan import Plan
from fraud_models.workdir.location import Location, to_json
from fraud_models.workdir.stage import Stage, fingerprint

RESULTS, REPORT, MODEL = "results.json", "report.html", "model"
STUDY_RESULTS, STUDY_REPORT = "study.json", "study.html"


def publish_report(plan: Plan) -> dict[str, Any]:
    """An earlier run's report and model stay in that run's stage."""
    workdir = Location(plan.config.workdir)
    name = fingerprint(plan.tables.fingerprint, plan.tables.manifest["versions"], plan.config)
    stage = Stage(workdir / f"stages/report-{name}")
    if not stage.done:
        from fraud_models.bundle.export import export_bundle
        from fraud_models.report.page import render
        from fraud_models.report.results import gather

        results, best = gather(plan)
        export_bundle(plan, best[results["recommended"]], stage.folder / MODEL)
        stage.commit({RESULTS: to_json(results), REPORT: render("report.html.j2", results)})
    Stage(stage.folder / MODEL).copy_to(workdir / MODEL)
    for file in (REPORT, RESULTS):
        (workdir / file).write(stage.read(file))
    return json.loads(stage.read(RESULTS))


def publish_study(plan: Plan) -> dict[str, Any]:
    from fraud_models.report.page import render
    from fraud_models.report.study import gather_study

    workdir, results = Location(plan.config.workdir), gather_study(plan)
    (workdir / STUDY_REPORT).write(render("study.html.j2", results))
    (workdir / STUDY_RESULTS).write_json(results)
    return results
