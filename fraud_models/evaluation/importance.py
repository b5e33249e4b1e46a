"""Which features a model relies on, for any kind of model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_ONE_WAY = 0.8  # the share of a number's effect that must lie in one direction for it to be named


@dataclass(frozen=True)
class Importance:
    feature: int
    loss: float  # the rise in log loss when the feature says nothing
    direction: int  # 1 if higher values raise the score, -1 if they lower it, and 0 if it is mixed


def importances(
    margins: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    seed: int,
) -> list[Importance]:
    """Permutation importance, the largest first. A feature's stand-ins are drawn from the traffic that `rows` weigh."""
    rng, share = np.random.default_rng(seed), weight.astype(float) / weight.sum(dtype=float)

    def loss(scores: np.ndarray) -> float:
        return float(share @ (np.logaddexp(0, scores) - label * scores))

    usual, changed, found = margins(rows), rows.copy(), []
    for feature, own in enumerate(rows.T):
        changed[:, feature] = drawn = rng.choice(own, len(own), p=share)
        scores = margins(changed)
        changed[:, feature] = own
        effect = np.nan_to_num(np.sign(own - drawn)) * (usual - scores)
        agreement = effect.sum() / max(np.abs(effect).sum(), 1e-12)
        direction = int(np.sign(agreement)) if abs(agreement) >= 2 * _ONE_WAY - 1 else 0
        found.append(Importance(feature, loss(scores) - loss(usual), direction))
    return sorted(found, key=lambda each: -each.loss)
