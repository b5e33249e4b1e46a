"""Checks that need only counts and sums."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fraud_models.data.checks.finding import Finding

ENOUGH_FRAUDS = 200
OF_TEST_ROWS = _ENOUGH, _LABELLED = (
    "There are enough frauds to tell models apart",
    "Every test row has a label",
)


@dataclass(frozen=True)
class WeightSummary:
    """The labelled rows of the training period."""

    total: float
    largest: float
    frauds: int
    effective_frauds: float  # Kish's effective sample size
    fraud_rate: float
    weighted_fraud_rate: float

    @staticmethod
    def of(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> "WeightSummary":
        """From (label, weight) batches."""
        sums, largest = np.zeros(5), 0.0
        for label, weight in batches:
            sums += [len(label), weight.sum(), label.sum(), label @ weight, label @ weight**2]
            largest = max(largest, float(weight.max()))
        rows, total, frauds, fraud_weight, squares = sums.tolist()
        return WeightSummary(
            total, largest, round(frauds), fraud_weight**2 / squares, frauds / rows, fraud_weight / total
        )


def agrees_with_cg(summary: WeightSummary, cg_rows: int, cg_frauds: int) -> bool:
    """Whether the Control Group's frauds are within three standard errors of what the weighted rate implies."""
    expected = cg_rows * summary.weighted_fraud_rate
    return abs(cg_frauds - expected) <= 3 * math.sqrt(max(expected, cg_frauds))


def check_weights(summary: WeightSummary, n_rows: int, cg_rows: int = 0, cg_frauds: int = 0) -> Finding:
    """`n_rows` is the traffic that the labelled rows stand for."""
    facts = (
        f"The weights sum to {summary.total:,.0f} for {n_rows:,} rows, and the largest is {summary.largest:,.1f}. "
        f"The {summary.frauds:,} labelled frauds count as much as {summary.effective_frauds:,.0f} equal ones."
    )
    name = "The weights are sound"
    if not agrees_with_cg(summary, cg_rows, cg_frauds):
        return Finding(
            name,
            False,
            f"The weighted fraud rate is {summary.weighted_fraud_rate:.2%}, but the Control Group's is "
            f"{cg_frauds / cg_rows:.2%}. Whether a row gets a label seems to depend on its outcome, which "
            "the weights do not correct.",
        )
    if abs(summary.total / n_rows - 1) > 0.1:
        return Finding(name, False, f"{facts} The sum is over 10% off, so weighted figures are biased.")
    if summary.effective_frauds < 0.1 * summary.frauds or summary.largest > 0.01 * summary.total > 10:
        return Finding(name, False, f"{facts} A few rows dominate, so weighted models and figures are noisy.")
    return Finding(name, True, facts)


def check_frauds(n_valid: int, n_test: int) -> Finding:
    facts = f"Models are compared on {n_valid:,} validation frauds and {n_test:,} test frauds."
    enough = min(n_valid, n_test) >= ENOUGH_FRAUDS
    advice = f" With under {ENOUGH_FRAUDS}, only large differences show. Longer periods would help."
    return Finding(_ENOUGH, enough, facts + ("" if enough else advice))


def check_ids(n_repeated: int) -> Finding:
    message = (
        f"{n_repeated:,} ids stand on more than one row. A repeated event counts twice, and flatters every "
        "model if it lies in two splits."
    )
    return Finding("Ids are distinct", not n_repeated, message if n_repeated else "No id is repeated.")


def check_copies(n_copies: int, n_rows: int) -> Finding:
    """For a table with no id. A few rows can be equal by chance."""
    passed = n_copies <= 0.01 * n_rows
    advice = " If they repeat one event, remove them: a copy in another split flatters every model."
    return Finding(
        "Rows are distinct", passed, f"{n_copies:,} rows equal another row.{'' if passed else advice}"
    )


def check_test_labels(n_unlabelled: int) -> Finding:
    """Of the Control Group's test rows. No model learns from them, so only the figures are in doubt."""
    message = f"{n_unlabelled:,} test rows lack the label that was due, so test figures describe labelled rows only."
    return Finding(_LABELLED, not n_unlabelled, message if n_unlabelled else "None is missing.")
