"""A strategy's scores on recent days, each scored before it was learned. They are kept as counts, not as rows."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np

from fraud_models.evaluation.decisions.calibration import UNCHANGED, Calibration, fit_calibration
from fraud_models.evaluation.decisions.policy import at_stake
from fraud_models.evaluation.decisions.thresholds import usual_amount
from fraud_models.lifecycle.gate import MIN_FRAUDS
from fraud_models.lifecycle.packaging import Traffic
from fraud_models.lifecycle.trained import Scored

MIN_DAYS, MAX_DAYS = 14, 180
ENOUGH_FRAUDS = 400  # days beyond the fewest are kept until they hold so many
_MARGIN_STEP = 0.05
_MAX_COPIES = 50  # of one cell; beyond that, they weigh more instead


@dataclass(frozen=True)
class ForwardScores:
    days: dict[str, list[list[float]]]  # for each day, cells of (log-odds, label, weight, number of rows)
    # And of (log-odds, any amount, number of rows) in a sample of all its traffic, labelled or not.
    traffic: dict[str, list[list[float]]]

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
        later_frauds = np.cumsum([frauds for _, frauds in reversed(ForwardScores(days, {}).counts.values())])
        n_days = np.clip(later_frauds.searchsorted(ENOUGH_FRAUDS) + 1, MIN_DAYS, MAX_DAYS)
        kept, by_day = dict(list(days.items())[-n_days:]), self.traffic | {day.isoformat(): _cells(traffic)}
        return ForwardScores(kept, {day: each for day, each in by_day.items() if day in kept})

    def latest_traffic(self, n_rows: int, *, with_amounts: bool) -> Traffic:
        """Of the last days that hold so many rows. The log-odds of a cell are spread over it, to break ties."""
        margins, amounts = [np.empty(0)], list[float]()
        for day in sorted(self.traffic, reverse=True):
            for at, *amount, n in self.traffic[day] if n_rows > 0 else ():
                if amount or not with_amounts:
                    margins.append(at + _MARGIN_STEP * ((np.arange(n) + 0.5) / n - 0.5))
                    amounts += amount * int(n)
                    n_rows -= int(n)
        return Traffic(np.concatenate(margins), np.array(amounts if with_amounts else []))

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


def _cells(traffic: Traffic) -> list[list[float]]:
    """Amounts are rounded to within a twentieth of themselves."""
    columns = [_rounded(traffic.margins)]
    if len(traffic.amount):
        with np.errstate(divide="ignore"):
            columns.append(np.exp(np.log(at_stake(traffic.amount, usual_amount(traffic.amount))).round(1)))
    return np.column_stack(np.unique(np.column_stack(columns), axis=0, return_counts=True)).tolist()
