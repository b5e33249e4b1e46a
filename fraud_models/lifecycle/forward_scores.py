"""A strategy's scores on recent days, each scored before it was learned. No id or feature is kept with them."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np

from fraud_models.evaluation.decisions.calibration import UNCHANGED, Calibration, fit_calibration
from fraud_models.evaluation.decisions.policy import at_stake
from fraud_models.evaluation.decisions.thresholds import usual_amount
from fraud_models.lifecycle.carry_over import on_new_scale
from fraud_models.lifecycle.gate import MIN_FRAUDS
from fraud_models.lifecycle.packaging import MIN_THRESHOLD_ROWS, Traffic
from fraud_models.lifecycle.trained import Scored

MIN_DAYS, MAX_DAYS = 14, 180
ENOUGH_FRAUDS = 400  # days beyond the fewest are kept until they hold so many
_MARGIN_STEP = 0.05
_MAX_COPIES = 50  # of one cell; beyond that, they weigh more instead


@dataclass(frozen=True)
class ForwardScores:
    days: dict[str, list[list[float]]]  # for each day, cells of (log-odds, label, weight, number of rows)
    # Of the latest rows of all traffic, labelled or not, oldest first. The amounts are those of the last ones.
    margins: list[float] = field(default_factory=list)
    amounts: list[float] = field(default_factory=list)

    def with_day(self, day: date, rows: Scored, traffic: Traffic) -> "ForwardScores":
        rounded = [
            _rounded(rows.margins),
            rows.label,
            np.exp(np.log(rows.weight.astype(float)).round(1)),
        ]
        cells, counts = np.unique(np.column_stack(rounded).round(3), axis=0, return_counts=True)
        days = dict(
            sorted((self.days | {day.isoformat(): np.column_stack([cells, counts]).tolist()}).items())
        )
        later_frauds = np.cumsum([frauds for _, frauds in reversed(ForwardScores(days).counts.values())])
        n_days = np.clip(later_frauds.searchsorted(ENOUGH_FRAUDS) + 1, MIN_DAYS, MAX_DAYS)
        order = np.random.default_rng(0).permutation(len(traffic.margins))  # since a day may be kept in part
        margins, amounts = self.margins + traffic.margins[order].astype(float).round(4).tolist(), []
        if len(traffic.amount):
            amounts = self.amounts + at_stake(traffic.amount, usual_amount(traffic.amount))[order].tolist()
        kept = dict(list(days.items())[-n_days:])
        return ForwardScores(kept, margins[-MIN_THRESHOLD_ROWS:], amounts[-MIN_THRESHOLD_ROWS:])

    def for_new_model(self, *, learned: Traffic, newly_learned: Traffic, new_share: float) -> "ForwardScores":
        """With the traffic's scores on the scale of a model that is trained anew, as `on_new_scale` has it."""
        unseen = Traffic(np.array(self.margins), np.empty(0))
        moved = on_new_scale(unseen=unseen, learned=learned, newly_learned=newly_learned, new_share=new_share)
        return replace(self, margins=moved.margins.round(4).tolist())

    def latest_traffic(self, n_rows: int, *, with_amounts: bool) -> Traffic:
        n_rows = np.clip(n_rows, 0, len(self.amounts if with_amounts else self.margins))
        margins, amounts = (np.array(each[len(each) - n_rows :]) for each in (self.margins, self.amounts))
        return Traffic(margins, amounts if with_amounts else np.empty(0))

    @property
    def counts(self) -> dict[str, tuple[float, float]]:
        """Each day's labelled rows and frauds."""
        return {
            day: (sum(n for *_, n in cells), sum(label * n for _, label, _, n in cells))
            for day, cells in self.days.items()
        }

    @cached_property
    def rows(self) -> Scored:
        """Rows that stand for the counted ones."""
        counted = np.array([cell for day in self.days.values() for cell in day]).reshape(-1, 4)
        cells, cell = np.unique(counted[:, :3], axis=0, return_inverse=True)
        (margin, label, weight), n_rows = cells.T, np.bincount(cell.ravel(), counted[:, 3], len(cells))
        n_copies = np.minimum(n_rows, _MAX_COPIES).astype(int)
        return Scored(
            margin.repeat(n_copies), label.repeat(n_copies), (weight * n_rows / n_copies).repeat(n_copies)
        )

    @property
    def has_enough_frauds(self) -> bool:
        return self.rows.label.sum() >= MIN_FRAUDS

    @cached_property
    def calibration(self) -> Calibration:
        """With few frauds, the model's own probabilities stand."""
        return fit_calibration(**vars(self.rows)) if self.has_enough_frauds else UNCHANGED


def _rounded(margins: np.ndarray) -> np.ndarray:
    return (np.round(margins.astype(float) / _MARGIN_STEP) * _MARGIN_STEP).round(3)
