"""What a review of the model asks for: which features drive it, how steady it is, and what the periods hold."""

from typing import Any

import numpy as np

from fraud_models.bundle.bundle import Bundle
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.sample import sample_labelled
from fraud_models.data.tables.tables import SPLITS, Tables
from fraud_models.evaluation.decisions.policy import ALLOW
from fraud_models.evaluation.importance import importances
from fraud_models.lifecycle.trained import Trained
from fraud_models.report.measure import Evaluation

_SCORED_ROWS, _MOST_ROWS, _FEWEST_ROWS = 200_000, 10_000, 100  # in all, and for one feature


def feature_importances(test: Evaluation, model: Trained) -> list[dict[str, Any]]:
    names, n_numbers, seed = model.transform.names, len(model.transform.numerical), test.plan.config.seed
    n_rows = int(np.clip(model.affordable_rows(_SCORED_ROWS) // len(names), _FEWEST_ROWS, _MOST_ROWS))
    rows = sample_labelled(test.plan.tables, test.rows, seed, n_rows)
    assert rows

    def margins(matrix: np.ndarray) -> np.ndarray:
        return model.margins_of(matrix[:, :n_numbers], matrix[:, n_numbers:].astype(np.int32))

    found = importances(margins, rows.matrix(), rows.label, rows.weight, seed)
    total = sum(max(each.loss, 0) for each in found) or 1
    words = {1: "higher is riskier", -1: "lower is riskier", 0: "mixed"}
    return [
        {
            "feature": names[each.feature],
            "share": each.loss / total,
            "direction": words[each.direction] if each.feature < n_numbers else "by category",
        }
        for each in found
    ]


def by_week(test: Evaluation, bundle: Bundle, margins: np.ndarray) -> list[dict[str, Any]]:
    """Weeks begin on Monday."""
    if not test.plan.config.data.time:
        return []
    probability = bundle.calibration(margins)
    amount = test.columns["_amount"].to_numpy() if test.plan.config.data.amount else np.empty(0)
    alert, days = bundle.policy.decide(probability, amount) != ALLOW, test.times.astype("datetime64[D]")
    mondays, weeks = np.busday_offset(days, 0, roll="backward", weekmask="Mon"), []
    for monday in np.unique(mondays):
        rows = mondays == monday
        label, weight = test.label[rows], test.weight[rows]
        means = {"alert_rate": alert[rows], "mean_probability": probability[rows], "fraud_rate": label}
        weeks.append(
            {"week": str(monday), "rows": len(label), "frauds": int(label.sum())}
            | {"ap": test.ap(margins[None], rows)[0] if 0 < label.sum() < len(label) else None}
            | {key: float(np.average(values, weights=weight)) for key, values in means.items()}
        )
    return weeks


def periods(tables: Tables) -> list[dict[str, Any]]:
    return [
        {
            "split": split,
            "times": tables.time_range(split),
            "rows": count(tables, Rows("all", split)),
            "labelled": count(tables, Rows("labelled", split)),
            "frauds": count(tables, Rows("labelled", split, label=1)),
            "cg": tables.count("cg", split),
            "cg_frauds": tables.count("cg", split, "frauds"),
        }
        for split in SPLITS
    ]
