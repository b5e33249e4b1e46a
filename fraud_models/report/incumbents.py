"""The recommended model against what runs today: each column of existing scores, and the published bundle."""

from datetime import datetime
from typing import Any

import numpy as np

from fraud_models.bundle.manifest import Contents
from fraud_models.data.tables.rows import batches
from fraud_models.evaluation.decisions.outcomes import PER, Resampler
from fraud_models.evaluation.decisions.policy import at_stake
from fraud_models.evaluation.metrics.bootstrap import MIN_FRAUD_UNITS, is_reliable, paired_bootstrap
from fraud_models.lifecycle.trained import Trained
from fraud_models.report.measure import Evaluation

PUBLISHED = "the published model"


def against_incumbents(
    test: Evaluation, ours: np.ndarray, decisions: dict[str, Any], published: Contents | None
) -> list[dict[str, Any]]:
    """`ours` is [seeds, rows]. One that cannot be compared has only its `name`, and `why_not`."""
    found = [
        _compared(test, other["name"], ours, theirs[0], slice(None))
        | {"money": other["change"].get("fraud_amount_caught")}
        for other, theirs in zip(decisions["against"], test.existing_scores().values(), strict=True)
    ]
    alerts = decisions["valid"]["reviewed"] + decisions["valid"]["blocked"]
    return found + ([_against_published(test, ours, published, alerts)] if published else [])


def _compared(test: Evaluation, name: str, ours: np.ndarray, theirs: np.ndarray, rows: Any) -> dict[str, Any]:
    label, entity = test.label[rows], test.columns["_entity"].to_numpy()[rows]
    scores, seed = {"ours": ours[:, rows], "theirs": theirs[None, rows]}, test.plan.config.seed
    found = paired_bootstrap(
        label, scores, baseline="theirs", weight=test.weight[rows], entity=entity, seed=seed
    )
    return {
        "name": name,
        "why_not": None,
        "is_fresher": False,  # whether it has learned later rows than the tested model has
        "frauds": int(label.sum()),
        "test_ap": found["theirs"].ap,
        "our_ap": found["ours"].ap,
        "difference": found["ours"].difference,
        "difference_interval": found["ours"].difference_interval,
        "interval_is_reliable": is_reliable(label, entity),
    }


def _against_published(
    test: Evaluation, ours: np.ndarray, published: Contents, alerts: float
) -> dict[str, Any]:
    tables, until, model = test.plan.tables, published.learned_until, Trained.of_bundle(published)
    if not (until and test.plan.config.data.time):
        return {"name": PUBLISHED, "why_not": "nothing says which of the test rows it has learned"}
    if lacking := sorted(set(model.transform.names) - set(tables.transform.names)):
        return {"name": PUBLISHED, "why_not": f"it uses {lacking[0]!r}, which is no feature of this run"}
    rows = test.times > np.datetime64(datetime.fromisoformat(until).replace(tzinfo=None))
    if (n_frauds := int(test.label[rows].sum())) < MIN_FRAUD_UNITS or test.label[rows].all():
        why = f"it has learned up to {until[:10]}, and the test rows after that hold only {n_frauds} frauds"
        return {"name": PUBLISHED, "why_not": why}
    theirs = np.concatenate(
        list(map(model.margins, batches(tables.seen_through(model.transform), test.rows)))
    )
    money = None
    if test.plan.config.data.amount:
        weight, every = test.weight[rows], np.ones(rows.sum())
        loss = PER * at_stake(test.columns["_amount"].to_numpy()[rows], 0.0) * test.label[rows]
        caught = [
            (loss * _riskiest(scores[rows], weight, alerts), every) for scores in (ours.mean(0), theirs)
        ]
        money = Resampler(test.columns["_entity"].to_numpy()[rows], weight, test.plan.config.seed).difference(
            *caught
        )
    return _compared(test, PUBLISHED, ours, theirs, rows) | {
        "money": money,
        "is_fresher": until > tables.time_range("valid")[0],
    }


def _riskiest(scores: np.ndarray, weight: np.ndarray, share: float) -> np.ndarray:
    order, flagged = np.argsort(-scores, kind="stable"), np.empty(len(scores), bool)
    flagged[order] = weight[order].cumsum() <= share * weight.sum()
    return flagged
