"""How the model did on recent days, each scored before it was learned. It holds counts, and no row."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.evaluation.decisions.calibration import UNCHANGED, Calibration, fit_calibration

N_DAYS = 14
MIN_FRAUDS = 20
_MARGIN_STEP = 0.05
_MAX_COPIES = 50  # of one cell; beyond that, they weigh more instead


@dataclass(frozen=True)
class Evidence:
    days: dict[str, list[list[float]]]  # for each day, cells of (log-odds, label, weight, number of rows)

    @staticmethod
    def of(day: date, rows: Batch, margins: np.ndarray) -> "Evidence":
        rounded = [
            np.round(margins.astype(float) / _MARGIN_STEP) * _MARGIN_STEP,
            rows.label,
            np.exp(np.log(rows.weight.astype(float)).round(1)),
        ]
        cells, counts = np.unique(np.column_stack(rounded).round(3), axis=0, return_counts=True)
        return Evidence({day.isoformat(): np.column_stack([cells, counts]).tolist()})

    def __add__(self, later: "Evidence") -> "Evidence":
        return Evidence(dict(sorted((self.days | later.days).items())[-N_DAYS:]))

    @cached_property
    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log-odds, labels and weights that stand for the counted rows."""
        counted = np.array([cell for day in self.days.values() for cell in day]).reshape(-1, 4)
        cells, cell = np.unique(counted[:, :3], axis=0, return_inverse=True)
        (margin, label, weight), n_rows = cells.T, np.bincount(cell.ravel(), counted[:, 3], len(cells))
        n_copies = np.minimum(n_rows, _MAX_COPIES).astype(int)
        return margin.repeat(n_copies), label.repeat(n_copies), (weight * n_rows / n_copies).repeat(n_copies)

    @property
    def has_enough_frauds(self) -> bool:
        return self.rows[1].sum() >= MIN_FRAUDS

    @cached_property
    def calibration(self) -> Calibration:
        """With few frauds, the model's own probabilities stand."""
        return fit_calibration(*self.rows) if self.has_enough_frauds else UNCHANGED
