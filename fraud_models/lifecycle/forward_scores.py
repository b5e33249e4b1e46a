"""A strategy's scores on recent days, each scored before it was learned. They are kept as counts, not as rows."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np

from fraud_models.evaluation.decisions.calibration import UNCHANGED, Calibration, fit_calibration
from fraud_models.lifecycle.gate import MIN_FRAUDS
from fraud_models.lifecycle.trained import Scored

MIN_DAYS, MAX_DAYS = 14, 180
ENOUGH_FRAUDS = 400  # days beyond the fewest are kept until they hold so many
_MARGIN_STEP = 0.05
_MAX_COPIES = 50  # of one cell; beyond that, they weigh more instead


@dataclass(frozen=True)
class ForwardScores:
    days: dict[str, list[list[float]]]  # for each day, cells of (log-odds, label, weight, number of rows)
    traffic: dict[
        str, list[list[float]]
    ]  # and of (log-odds, number of rows) in all its traffic, labelled or not

    def with_day(self, day: date, rows: Scored, traffic: np.ndarray) -> "ForwardScores":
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
        kept, counted = dict(list(days.items())[-n_days:]), np.unique(_rounded(traffic), return_counts=True)
        by_day = self.traffic | {day.isoformat(): np.column_stack(counted).tolist()}
        return ForwardScores(kept, {day: each for day, each in by_day.items() if day in kept})

    def latest_traffic(self, n_rows: int) -> np.ndarray:
        """The log-odds of the last days that hold so many rows. Those of a cell are spread over it, to break ties."""
        spread: list[np.ndarray] = [np.empty(0)]
        for day in sorted(self.traffic, reverse=True):
            if n_rows > 0:
                spread += [
                    at + _MARGIN_STEP * ((np.arange(n) + 0.5) / n - 0.5) for at, n in self.traffic[day]
                ]
                n_rows -= sum(int(n) for _, n in self.traffic[day])
        return np.concatenate(spread)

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
