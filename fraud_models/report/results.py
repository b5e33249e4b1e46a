"""Everything that results.json holds. The page is drawn from it alone."""

from typing import Any

import numpy as np

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.export import make_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.learners.plan import Plan
from fraud_models.learners.scores import scored_rows
from fraud_models.learners.work import Blending, Fit
from fraud_models.report.decisions import measure_decisions
from fraud_models.report.lineage import lineage
from fraud_models.report.measure import Evaluation, by_segment, compare, recommend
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


def gather(plan: Plan) -> tuple[dict[str, Any], Contents]:
    """The results, and the recommended model's bundle."""
    valid, test = Evaluation.load(plan, "valid"), Evaluation.load(plan, "test")
    valid_ap = {
        name: valid.ap(scores) for name, scores in (valid.model_scores() | valid.existing_scores()).items()
    }
    scores = test.model_scores() | test.existing_scores()
    figures = {
        name: {"name": name, "valid_ap": float(np.mean(valid_ap[name])), **measured}
        for name, measured in compare(test, scores).items()
    }
    fits = {name: [fit for fit in plan.fits if fit.model == name] for name in plan.models}
    best = {name: valid.best_fit(name) for name in plan.models}
    recommended = recommend({name: figures[name]["valid_ap"] for name in plan.models})
    bundle = make_bundle(plan, best[recommended])
    transform = plan.tables.transform
    results = {
        "recommended": recommended,
        "baseline": plan.baseline,
        "unbiased": is_unbiased(plan.tables),
        "models": [figures[name] | _training(plan, fits[name], best[name]) for name in plan.models],
        "existing_scores": [figures[name] for name in figures if name not in fits],
        "valid": _population(valid),
        "test": _population(test),
        "decisions": measure_decisions(test, Bundle(bundle), test.scores(best[recommended])),
        "segments": by_segment(test, scores),
        "features": {
            "numerical": [feature.name for feature in transform.numerical],
            "categorical": [feature.name for feature in transform.categorical],
        },
        **{key: plan.tables.manifest[key] for key in _TABLE_FACTS},
        "lineage": lineage(plan.config, plan.tables),
    }
    return {"verdict": verdict(results), **results}, bundle


def _population(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "described": scored_rows(evaluation.plan.tables)[evaluation.split].described,
        "rows": len(evaluation.label),
        "frauds": int(evaluation.label.sum()),
        "fraud_rate": float(np.average(evaluation.label, weights=evaluation.weight)),
    }


def _training(plan: Plan, fits: list[Fit], best: Fit) -> dict[str, Any]:
    manifests = [fit.work.stage(plan.tables).manifest for fit in fits]
    histories = []
    if not isinstance(best.work, Blending):
        for before in best.work.needs():
            if history := before.stage(plan.tables).manifest.get("history"):
                histories.append({"phase": "Pre-training", "runs": [history]})
        histories.append({"phase": "Training", "runs": [manifest["history"] for manifest in manifests]})
    return {
        "recipe": best.work.recipe(),
        "seeds": [fit.work.seed for fit in fits],
        "best_seed": best.work.seed,
        "stages": [fit.work.stage(plan.tables).name for fit in fits],
        "settings": manifests[fits.index(best)]["settings"],
        "histories": histories,
    }
