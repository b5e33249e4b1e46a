"""A strictly increasing map from a model's log-odds to probabilities.

It is Platt's scaling with a few bends. Isotonic regression would fit as well, but its steps tie rows that the
model told apart, and ties cost AP.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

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
    """Weighted maximum likelihood. The intercept has no prior, so the mean probability is the fraud rate."""
    from scipy.optimize import minimize

    margins, fraud = margins.astype(np.float64), label == 1
    bends = np.unique(np.quantile(margins[fraud], _BENDS, weights=weight[fraud], method="inverted_cdf"))
    knots = np.concatenate([[-_FAR], bends, [_FAR]])
    # Frauds then count for their effective number, which is what the priors are weighed against.
    weight = weight * (weight[fraud].sum() / np.square(weight[fraud]).sum())

    def terms(values: np.ndarray) -> np.ndarray:
        """A constant, then how far each value runs along each piece, counted from the first bend."""
        along = values[:, None].clip(knots[:-1], knots[1:]) - bends[0].clip(knots[:-1], knots[1:])
        return np.column_stack([np.ones(len(values)), along])

    design, n_pieces = terms(margins), len(knots) - 1
    steps = np.diff(np.eye(n_pieces), axis=0)
    prior = _AGAINST_BENDING * steps.T @ steps + _TOWARDS_UNIT_SLOPE / n_pieces**2

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, away = design @ parameters, parameters[1:] - 1
        value = weight @ (np.logaddexp(0, log_odds) - fraud * log_odds) + away @ prior @ away / 2
        return value, (weight * (expit(log_odds) - fraud)) @ design + np.append(0, prior @ away)

    start = np.append(bends[0], np.ones(n_pieces))
    bounds = [(None, None)] + [(MIN_SLOPE, None)] * n_pieces
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-11}).x
    return Calibration(knots.tolist(), (terms(knots) @ best).tolist())
