"""Calibration and thresholds for a refitted model, which has no labelled row left that it has not learned.

They are fitted on the tested model's scores of the rows after its training, and then tried on the new model's scale.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fraud_models.config.schema import Config
from fraud_models.evaluation.decisions.calibration import fit_calibration
from fraud_models.evaluation.decisions.policy import ALLOW, REVIEW
from fraud_models.lifecycle.packaging import Rules, Traffic
from fraud_models.lifecycle.trained import Scored

TOLERANCE = 0.1  # by how much of itself the mean probability, or the alert rate, may be off on the new scale
_EARNED = 5 / 6  # times the share of new rows
_NEW_IN_A_REFIT = 0.4


def on_new_scale(
    *, unseen: Traffic, learned: Traffic, newly_learned: Traffic, new_share: float = _NEW_IN_A_REFIT
) -> Traffic:
    """The scores that the new model is expected to give to rows that it has not learned.

    A model is surer of the rows that it has learned, so its scores of those cannot stand for later ones. The old
    model shows by how much: each of its `unseen` scores has a rank among its `learned` ones, and the new model is
    taken to give the score of that rank among its own. But the new model knows more, so some of its sureness is
    earned: its scores lie a part of the way from there to those of its learned rows, which grows with the
    `new_share` of its rows that the old model lacked.
    """
    as_the_old, as_learned = (
        np.quantile(newly_learned.margins, _ranks(unseen.margins, among.margins))
        for among in (learned, unseen)
    )
    return replace(unseen, margins=as_the_old + _EARNED * new_share * (as_learned - as_the_old))


def _ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    ranked = np.sort(among)
    return (ranked.searchsorted(values, "left") + ranked.searchsorted(values, "right")) / (2 * len(ranked))


def carried_over(
    config: Config, valid: Scored, test: Scored, *, forward: Traffic, expected: Traffic
) -> tuple[Rules, dict[str, Any]]:
    """The rules, and what the report says of them.

    `forward` is the old model's scores of the test period's traffic, and `expected` the new model's of unseen traffic.
    """
    # A fraud that began in the test period is unknown to the old model, whose calibration there would raise every
    # probability. The new model knows it, and is served by the calibration from before it began.
    periods = {"validation and test": valid + test, "test": test, "validation": valid}
    calibrations = {name: fit_calibration(**vars(rows)) for name, rows in periods.items()}
    means = {name: float(each(expected.margins).mean()) for name, each in calibrations.items()}
    frauds, rate, chosen = test.weight[test.label == 1], test.fraud_rate, "validation and test"
    noise = np.sqrt(np.square(frauds).sum()) / frauds.sum()
    if abs(means[chosen] / rate - 1) > max(TOLERANCE, 2 * noise):
        chosen = min(means, key=lambda name: abs(means[name] - rate))

    carried, anew = (
        Rules.fit(config, calibrations[chosen], periods[chosen], each) for each in (forward, expected)
    )
    decided = [each.decide(expected) for each in (carried, anew)]
    alerts, wanted = (float(np.mean(each != ALLOW)) for each in decided)
    # Many blocks would hide a difference.
    n_reviews, n_wanted = (int(np.sum(each == REVIEW)) for each in decided)
    held = abs(n_reviews - n_wanted) <= TOLERANCE * n_wanted
    return carried if held else anew, {
        "calibrated_on": chosen,
        "mean_probability": {"found": means[chosen], "expected": rate},
        "alert_rate": {"found": alerts, "expected": wanted, "held": held},
    }
