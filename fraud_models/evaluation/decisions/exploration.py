"""The chance with which a blocked payment is let through, so that its label is learned.

For a given cost, a weighted mean is most precise if a row is drawn in proportion to one over the root of its cost.
"""

import numpy as np

from fraud_models.evaluation.decisions.policy import at_stake

CEILING = 0.5  # or a thief could be sure of getting small payments through


def expected_losses(probability: np.ndarray, amount: np.ndarray | None, usual_amount: float) -> np.ndarray:
    """With no amounts, every fraud costs 1."""
    return probability if amount is None else probability * at_stake(amount, usual_amount)


def chances(expected_loss: np.ndarray, scale: float, floor: float) -> np.ndarray:
    return np.clip(scale / np.sqrt(np.maximum(expected_loss, 1e-12)), floor, max(floor, CEILING))


def scale_for(budget: float, price: np.ndarray, expected_loss: np.ndarray, floor: float) -> float:
    """The largest scale at which the chances times each row's `price` add up to no more than the budget."""
    low, high = 0.0, float(np.sqrt(expected_loss.max(initial=1e-12)))
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if chances(expected_loss, middle, floor) @ price <= budget else (low, middle)
        )
    return low
