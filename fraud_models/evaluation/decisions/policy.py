"""The rules that turn probabilities into allow, review or block."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

ALLOW, REVIEW, BLOCK = range(3)
DECISIONS = ("allow", "review", "block")


@dataclass(frozen=True)
class Prices:
    """The keys of `decisions.costs`, and the amount that stands in for an unknown one."""

    review: float
    false_block: float
    false_block_share: float
    fraud_fee: float
    usual_amount: float

    def expected(self, probability: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """[rows, 3]: the cost of each decision. A review is taken to find the truth."""
        amount = at_stake(amount, self.usual_amount)
        allowed = probability * (amount + self.fraud_fee)
        blocked = (1 - probability) * (self.false_block + self.false_block_share * amount)
        return np.column_stack([allowed, np.full(len(amount), self.review), blocked])


def at_stake(amount: np.ndarray, usual: float) -> np.ndarray:
    """A refund puts nothing at stake, and an amount that is missing or absurd counts as the usual one."""
    return np.where(np.abs(amount) <= np.finfo(np.float32).max, np.maximum(amount, 0), usual)


@dataclass(frozen=True)
class ByScore:
    """A probability must exceed a threshold, so one of 1 is never reached."""

    review_above: float
    block_above: float

    def decide(self, probability: np.ndarray, amount: np.ndarray) -> np.ndarray:
        reviewed = np.where(probability > self.review_above, REVIEW, ALLOW)
        return np.where(probability > self.block_above, BLOCK, reviewed)


@dataclass(frozen=True)
class ByCost:
    """The cheapest decision for each row. A review must also save more than `least_saving`."""

    amount_column: str
    prices: Prices
    least_saving: float

    def decide(self, probability: np.ndarray, amount: np.ndarray) -> np.ndarray:
        costs = self.prices.expected(probability, amount)
        unreviewed = np.where(costs[:, BLOCK] < costs[:, ALLOW], BLOCK, ALLOW)
        return np.where(review_saving(costs) > self.least_saving, REVIEW, unreviewed)


def review_saving(costs: np.ndarray) -> np.ndarray:
    return np.minimum(costs[:, ALLOW], costs[:, BLOCK]) - costs[:, REVIEW]


Policy = ByScore | ByCost


def policy_to_json(policy: Policy) -> dict[str, Any]:
    return {"rule": "cost" if isinstance(policy, ByCost) else "score", **asdict(policy)}


def policy_from_json(saved: dict[str, Any]) -> Policy:
    if saved["rule"] == "cost":
        return ByCost(saved["amount_column"], Prices(**saved["prices"]), saved["least_saving"])
    return ByScore(saved["review_above"], saved["block_above"])
