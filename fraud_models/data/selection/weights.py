"""The probability p that a row gets a label. Every labelled row, in the Control Group or not, weighs 1 / p.

With Control Group rate c, p = c + (1 - c) P(labelled | not in the Control Group, x).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fraud_models.data.selection.classifier import CrossFitted

FLOOR_WITHOUT_CG = 0.01
MIN_ROWS_TO_LEARN = 20  # labelled and unlabelled ones each; with fewer, every row gets the same rate

Method = Literal["none", "logged", "decision", "features", "paper"]


@dataclass(frozen=True)
class Tally:
    """Rows of one period that are old enough to have a label."""

    rows: int = 0
    cg: int = 0  # labelled, and in the Control Group
    labelled: int = 0  # the Control Group included

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, self.cg + other.cg, self.labelled + other.labelled)

    @property
    def rate_outside_cg(self) -> float:
        return (self.labelled - self.cg) / (self.rows - self.cg) if self.rows > self.cg else 0.0


@dataclass(frozen=True)
class Events:
    """What is known of some rows, their label aside."""

    features: np.ndarray  # [B, F], numbers then category codes
    key: np.ndarray
    blocked: np.ndarray
    logged: np.ndarray | None = None


@dataclass(frozen=True)
class Selection:
    method: Method
    cg_rate: float
    rates: tuple[float, float] = (1.0, 1.0)  # of labelling outside the Control Group: allowed, blocked
    classifier: CrossFitted | None = None

    @property
    def floor(self) -> float:
        return self.cg_rate or FLOOR_WITHOUT_CG

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Selection":
        classifier = saved["classifier"] and CrossFitted(tuple(saved["classifier"]["models"]))
        return Selection(saved["method"], saved["cg_rate"], tuple(saved["rates"]), classifier)

    def for_period(self, allowed: Tally, blocked: Tally) -> "Selection":
        """With the rates that were counted in another period. A classifier stays as it is."""
        total = allowed + blocked
        rates = (
            (allowed.rate_outside_cg, blocked.rate_outside_cg) if self.method == "decision" else self.rates
        )
        return replace(self, cg_rate=total.cg / max(total.rows, 1), rates=rates)

    def weights(self, events: Events) -> np.ndarray:
        if events.logged is not None:
            return 1 / events.logged
        if self.classifier:
            rate = self.classifier.predict(events.features, events.key)
        else:
            rate = np.where(events.blocked, self.rates[1], self.rates[0])
        probability = rate if self.method == "paper" else self.cg_rate + (1 - self.cg_rate) * rate
        return 1 / np.maximum(probability, self.floor)


def choose_method(total: Tally, *, logged: bool, decision: bool, paper: bool) -> Method:
    if logged:
        return "logged"
    if total.labelled == total.rows:
        return "none"
    if paper:
        return "paper"
    return "decision" if decision else "features"


def fit_selection(
    method: Method,
    *,
    allowed: Tally,
    blocked: Tally,
    draw: Callable[[], tuple[Events, np.ndarray, np.ndarray]],
    n_numbers: int,
    seed: int,
) -> Selection:
    """`draw` gives random rows of the tallied ones, which of them are labelled, and which are in the CG."""
    total = allowed + blocked
    cg_rate = total.cg / total.rows
    if method not in ("features", "paper"):
        return Selection(method, cg_rate).for_period(allowed, blocked)
    sample, labelled, in_cg = draw()
    # Section 4.2 of the paper predicts p itself, and clips it.
    rows = np.ones(len(labelled), bool) if method == "paper" else ~in_cg
    if min(labelled[rows].sum(), (~labelled[rows]).sum()) < MIN_ROWS_TO_LEARN:
        rate = total.labelled / total.rows if method == "paper" else total.rate_outside_cg
        return Selection(method, cg_rate, (rate, rate))
    classifier = CrossFitted.fit(sample.features[rows], sample.key[rows], labelled[rows], n_numbers, seed)
    return Selection(method, cg_rate, classifier=classifier)
