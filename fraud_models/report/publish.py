"""Finishes a run: the report's own stage first, then the release, and copies at the top of the work directory."""

import json
from dataclasses import asdict
from datetime import date
from typing import Any

from fraud_models.bundle.manifest import THRESHOLDS_FILE, Contents
from fraud_models.data.checks.finding import Finding, warn_of_failed
from fraud_models.errors import InputError, suggestion
from fraud_models.lifecycle.days import DAY
from fraud_models.lifecycle.gate import require
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.releases import Releases
from fraud_models.lifecycle.stores import fill_store
from fraud_models.report.lineage import lineage
from fraud_models.storage.layout import MODEL, REPORT, REPORT_STAGE, RESULTS, STAGES
from fraud_models.storage.location import Location, to_json
from fraud_models.storage.stage import Stage, fingerprint


def is_reported(plan: Plan) -> bool:
    return _stage(plan).done


def publish_report(plan: Plan, *, force: bool = False) -> dict[str, Any]:
    """An earlier run's report and model stay in that run's stage."""
    workdir, stage = Location(plan.config.workdir), _stage(plan)
    if not stage.done:
        from fraud_models.lifecycle.refit import Candidate
        from fraud_models.report.page import render
        from fraud_models.report.results import gather

        winner = Candidate.of(plan)
        incumbent = Releases.open(plan.config).last_not_from(plan.tables.manifest["sources"])
        results = gather(winner, shipment := winner.ship(), incumbent)
        shipment.bundle.write(stage.folder / MODEL)
        stage.commit({RESULTS: to_json(results), REPORT: render("report.html.j2", results)})
    results = json.loads(stage.read(RESULTS))
    findings = [Finding(**each) for each in results["shipped"]["gate"]]
    if not force:
        _refuse_going_back(plan)
    _release(plan, Contents.read(stage.folder / MODEL), findings, force)
    for file in (REPORT, RESULTS):
        (workdir / file).write(stage.read(file))
    return results


def check_export(plan: Plan, model: str, folder: Location) -> None:
    if model not in plan.models:
        why = f" {plan.time_budget['cut']}" if plan.time_budget else suggestion(model, plan.models)
        raise InputError(f"This run has no model {model!r}.{why}")
    if folder.files() and not (folder.is_folder() and (folder / THRESHOLDS_FILE).is_file()):
        raise InputError(f"{folder} exists and is not a bundle. Name a new folder.")


def publish_model(plan: Plan, model: str, folder: Location, *, force: bool = False) -> None:
    """Writes the bundle of any of the plan's models, to an empty folder or over another bundle."""
    from fraud_models.lifecycle.refit import Candidate

    check_export(plan, model, folder)
    shipment = Candidate.of(plan, model).ship()
    shipment.bundle.write(_stage(plan).folder / f"{MODEL}-{model}")  # where `erase` finds it
    if folder == Location(plan.config.workdir) / MODEL:
        _release(plan, shipment.bundle, shipment.findings, force)
    else:
        shipment.bundle.publish(folder)
        fill_store(Location(plan.config.workdir), shipment.bundle, folder)


def _refuse_going_back(plan: Plan) -> None:
    published, (_, last) = Releases.open(plan.config).published(), plan.tables.time_range("test")
    learned = published and published.manifest["lineage"].get("learned")
    if learned and last and date.fromisoformat(learned[1]) > date.fromisoformat(last[:10]) + DAY:
        raise InputError(
            f"The published model has been updated to {learned[1]}, and this run's labels end on {last[:10]}, so it "
            f"stays. The run's report is in {_stage(plan).folder}. The next update takes up new `decisions` by "
            "itself. To publish the older model all the same, add --force."
        )


def _release(plan: Plan, bundle: Contents, findings: list[Finding], force: bool) -> None:
    releases = Releases.open(plan.config)
    if not force and releases.published() != bundle:
        require(
            findings,
            f"The run's report is in {_stage(plan).folder}.",
            accept_weak=releases.accepts_weak_model(),
        )
    warn_of_failed(findings)
    releases.add(bundle, releases.release_of(bundle, "run", list(map(asdict, findings))))


def _stage(plan: Plan) -> Stage:
    fits = [fit.work.stage(plan.tables).name for fit in plan.fits]
    name = fingerprint(fits, lineage(plan.config, plan.tables), plan.time_budget)
    return Stage(Location(plan.config.workdir) / STAGES / f"{REPORT_STAGE}{name}")
