"""A strictly increasing map from a model's log-odds to probabilities.

It is Platt's scaling with a few bends. Isotonic regression would fit as well, but its steps tie rows that the
model told apart, and ties cost AP.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from fraud_models.evaluation.decisions.logistic import fit_logistic

MIN_SLOPE = 0.05
_FAR = 1e4  # no model's log-odds come near this, so the outer pieces never turn flat
_BENDS = (0.25, 0.5, 0.75)  # quantiles of the frauds' log-odds
# Gaussian priors, as precisions. They matter with a few dozen frauds, and fade with hundreds.
_AGAINST_BENDING, _TOWARDS_UNIT_SLOPE = 10.0, 1.0


@dataclass(frozen=True)
class Calibration:
    margins: list[float]  # the model's log-odds, rising
    log_odds: list[float]  # the calibrated ones there

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.margins), np.array(self.log_odds)

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        return expit(np.interp(margins, *self._curve))


UNCHANGED = Calibration([-_FAR, _FAR], [-_FAR, _FAR])


def fit_calibration(margins: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Calibration:
    margins, fraud = margins.astype(np.float64), label == 1
    bends = np.unique(np.quantile(margins[fraud], _BENDS, weights=weight[fraud], method="inverted_cdf"))
    knots = np.concatenate([[-_FAR], bends, [_FAR]])

    def along(values: np.ndarray) -> np.ndarray:
        """How far each value runs along each piece, counted from the first bend."""
        return values[:, None].clip(knots[:-1], knots[1:]) - bends[0].clip(knots[:-1], knots[1:])

    n_pieces = len(knots) - 1
    steps = np.diff(np.eye(n_pieces), axis=0)
    precision = _AGAINST_BENDING * steps.T @ steps + _TOWARDS_UNIT_SLOPE / n_pieces**2
    start = np.append(bends[0], np.ones(n_pieces))
    best = fit_logistic(
        along(margins), label, weight, start=start, precision=precision, least_slope=MIN_SLOPE
    )
    return Calibration(knots.tolist(), (best[0] + along(knots) @ best[1:]).tolist())
