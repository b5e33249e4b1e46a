"""Everything that results.json holds. The page is drawn from it alone."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.config.models import BLEND
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.lifecycle.plan import Fit, Plan
from fraud_models.lifecycle.refit import Candidate, Shipment
from fraud_models.report.decisions import measure_decisions
from fraud_models.report.incumbents import against_incumbents
from fraud_models.report.lineage import lineage
from fraud_models.report.measure import Evaluation, by_segment, compare
from fraud_models.report.validation import by_week, feature_importances, periods
from fraud_models.report.verdict import verdict

_TABLE_FACTS = (
    "counts",
    "split",
    "as_of",
    "rows_in_gaps",
    "rows_too_young",
    "all_cg",
    "left_out",
    "selection",
    "checks",
)


def gather(winner: Candidate, shipment: Shipment, published: Contents | None) -> dict[str, Any]:
    choice, plan, recommended = winner.choice, winner.choice.plan, winner.name
    valid, test = Evaluation.load(plan, "valid"), Evaluation.load(plan, "test")
    valid_ap = choice.valid_ap | {
        name: valid.ap(scores)[0] for name, scores in valid.existing_scores().items()
    }
    scores = test.model_scores() | test.existing_scores()
    fits = {name: [fit for fit in plan.fits if fit.model == name] for name in plan.models}
    best = {name: choice.best_fit(name) for name in plan.models}
    figures = {
        name: {"name": name, "valid_ap": valid_ap[name], **measured}
        for name, measured in compare(
            test, scores, {name: fits[name].index(best[name]) for name in best}
        ).items()
    }
    bundle, margins = Bundle(winner.tested_bundle), test.scores(best[recommended])
    decisions = measure_decisions(test, bundle, margins)
    transform = plan.tables.transform
    results = {
        "recommended": recommended,
        "shipped": shipment.facts
        | {"release": shipment.bundle.release, "gate": [asdict(finding) for finding in shipment.findings]},
        "time_budget": plan.time_budget,
        "baseline": plan.baseline,
        "unbiased": is_unbiased(plan.tables),
        "models": [figures[name] | _training(plan, fits[name], best[name]) for name in plan.models],
        "existing_scores": [figures[name] for name in figures if name not in fits],
        "valid": _population(valid),
        "test": _population(test),
        "incumbents": against_incumbents(test, scores[recommended], decisions, published),
        "decisions": decisions,
        "importances": feature_importances(test, winner.tested_model),
        "weeks": by_week(test, bundle, margins),
        "periods": periods(plan.tables),
        "segments": by_segment(test, scores),
        "features": {
            "numerical": [feature.name for feature in transform.numerical],
            "categorical": [feature.name for feature in transform.categorical],
        },
        "derived": plan.tables.derivation.notes(transform.names),
        **{key: plan.tables.manifest[key] for key in _TABLE_FACTS},
        "lineage": lineage(plan.config, plan.tables),
    }
    return {"verdict": verdict(results), **results}


def _population(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "described": evaluation.rows.described,
        "rows": len(evaluation.label),
        "frauds": int(evaluation.label.sum()),
        "fraud_rate": float(np.average(evaluation.label, weights=evaluation.weight)),
    }


def _training(plan: Plan, fits: list[Fit], best: Fit) -> dict[str, Any]:
    manifests = [fit.work.stage(plan.tables).manifest for fit in fits]
    histories = []
    if manifests[0]["history"]:
        for before in best.work.needs():
            if history := before.stage(plan.tables).manifest.get("history"):
                histories.append({"phase": "Pre-training", "runs": [history]})
        histories.append({"phase": "Training", "runs": [manifest["history"] for manifest in manifests]})
    recipe, settings = best.work.recipe(), manifests[fits.index(best)]["settings"]
    if best.model == BLEND:  # only now is it known which models it has kept
        recipe["backbone"] = " + ".join(f"{each['weight']:.0%} {name}" for name, each in settings.items())
    return {
        "recipe": recipe,
        "seeds": [fit.work.seed for fit in fits],
        "best_seed": best.work.seed,
        "stages": [fit.work.stage(plan.tables).name for fit in fits],
        "settings": settings,
        "search": next((w.stage(plan.tables).name for w in best.work.needs() if w.kind == "search"), None),
        "histories": histories,
    }
