"""Figure 3 of the paper: test AP against the size of the Control Group."""

from itertools import pairwise
from typing import Any

import numpy as np

from fraud_models.data.tables.rows import Rows, scan
from fraud_models.lifecycle.plan import Plan
from fraud_models.report.lineage import lineage
from fraud_models.report.measure import Evaluation, spread


def gather_study(plan: Plan) -> dict[str, Any]:
    test = Evaluation.load(plan, "test")
    shares = plan.config.study.all_shares
    points = {name: [p for share in shares if (p := _point(test, name, share))] for name in plan.models}
    target = points[plan.baseline][-1]["test_ap"]
    models = [
        {"name": name, "matches_at": matching_share(curve, target), "points": curve}
        for name, curve in points.items()
    ]
    cost = _fraud_let_through(plan) if plan.config.data.amount else None
    sizes = [
        {
            "share": share,
            "rows": share * plan.tables.count("cg", "train"),
            "frauds": share * plan.tables.count("cg", "train", "frauds"),
            "fraud_let_through": None if cost is None else share * cost,
        }
        for share in shares
    ]
    return {
        "verdict": _verdict(models, plan.baseline, target, shares[0]),
        "baseline": plan.baseline,
        "target_ap": target,
        "n_seeds": len(plan.config.run_seeds),
        "has_amounts": cost is not None,
        "models": models,
        "sizes": sizes,
        "lineage": lineage(plan.config, plan.tables),
    }


def matching_share(points: list[dict[str, Any]], target: float) -> float | None:
    """The share from which mean AP stays at or above `target`, by linear interpolation between points."""
    if points[-1]["test_ap"] < target:
        return None
    for above, below in pairwise(reversed(points)):
        if below["test_ap"] < target:
            return float(
                np.interp(target, [below["test_ap"], above["test_ap"]], [below["share"], above["share"]])
            )
    return points[0]["share"]


def _point(test: Evaluation, name: str, share: float) -> dict[str, Any] | None:
    fits = [fit for fit in test.plan.fits if fit.model == name and fit.cg_share == share]
    if not fits:
        return None
    by_seed = test.ap(np.stack([test.scores(fit) for fit in fits]))
    return {
        "share": share,
        "test_ap": float(np.mean(by_seed)),
        "test_ap_sd": spread(by_seed),
        "test_ap_by_seed": by_seed,
    }


def _fraud_let_through(plan: Plan) -> float:
    """What the whole Control Group's labels cost: its frauds that would otherwise have been blocked."""
    total = 0.0
    for split in ("train", "valid"):
        for frauds in scan(plan.tables, Rows("cg", split, label=1), ["_amount", "_blocked"]):
            counted = frauds.filter(frauds["_blocked"]) if plan.config.data.blocked else frauds
            amounts = counted["_amount"].to_numpy(zero_copy_only=False)
            total += float(amounts[np.isfinite(amounts)].sum())
    return total


def _verdict(models: list[dict[str, Any]], baseline: str, target: float, smallest: float) -> list[str]:
    others = sorted((m for m in models if m["name"] != baseline), key=lambda model: model["matches_at"] or 2)
    lines = [
        f"{model['name']} stays below {baseline}, even with all of the Control Group."
        if model["matches_at"] is None
        else f"{model['name']} needs {'at most' if model['matches_at'] == smallest else 'about'} "
        f"{model['matches_at']:.0%} of the Control Group to match {baseline} on all of it."
        for model in others
    ]
    return [*lines, f"{baseline} has a test AP of {target:.3f} with all of the Control Group."]
