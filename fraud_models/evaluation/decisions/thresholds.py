"""Fixes a policy's thresholds on validation rows."""

from dataclasses import dataclass

import numpy as np

from fraud_models.config.schema import Decisions
from fraud_models.evaluation.decisions.policy import ByCost, ByScore, Policy, Prices, review_saving

DEFAULT_REVIEW_BUDGET = 0.01
LIKELY_FRAUD = 0.5  # a payment above this is never allowed, unless the user set a budget or costs


@dataclass(frozen=True)
class Labelled:
    probability: np.ndarray
    label: np.ndarray
    weight: np.ndarray


def review_budget(settings: Decisions) -> float | None:
    """Costs limit reviews by themselves, so they need no budget."""
    if settings.review_budget is None and not settings.costs:
        return DEFAULT_REVIEW_BUDGET
    return settings.review_budget


def usual_amount(amount: np.ndarray) -> float:
    known = amount[np.isfinite(amount) & (amount > 0)]
    return float(np.median(known)) if len(known) else 0.0


def fit_policy(
    settings: Decisions,
    labelled: Labelled,
    *,
    probability: np.ndarray,
    amount: np.ndarray,
    amount_column: str | None,
) -> Policy:
    """`probability` and `amount` are those of a sample of all traffic, of which a budget is a share."""
    budget = review_budget(settings)
    n_reviews = len(probability) if budget is None else int(round(budget * len(probability), 6))
    if settings.costs and amount_column:
        prices = Prices(**settings.costs.model_dump(), usual_amount=usual_amount(amount))
        saving = review_saving(prices.expected(probability, amount))
        least = exceeded_by(saving, n_reviews) if n_reviews else float(np.finfo(float).max)
        return ByCost(amount_column, prices, max(least, 0.0))
    block_above = precise_above(labelled, settings.block_precision) if settings.block_precision else 1.0
    review_above = exceeded_by(probability[probability <= block_above], n_reviews) if n_reviews else 1.0
    if settings.review_budget is None:
        review_above = min(review_above, LIKELY_FRAUD)
    return ByScore(min(max(review_above, 0.0), block_above), block_above)


def exceeded_by(values: np.ndarray, n: int) -> float:
    """The lowest threshold that at most `n` values exceed. Ties that would not all fit stay below it."""
    return float(np.partition(values, -n - 1)[-n - 1]) if n < len(values) else -np.inf


def precise_above(rows: Labelled, target: float) -> float:
    """The lowest threshold whose precision is one standard error above the target, or 1 if none is.

    Without that margin, the search would stop wherever noise happened to flatter the validation rows.
    """
    order = np.argsort(-rows.probability, kind="stable")
    probability, weight, excess = rows.probability[order], rows.weight[order], rows.label[order] - target
    # The first is right where weights differ by label, and the second where few rows show no spread yet.
    variance = np.maximum(np.cumsum((weight * excess) ** 2), np.cumsum(weight**2) * target * (1 - target))
    precise = np.cumsum(weight * excess) >= np.sqrt(variance)
    cuts = np.flatnonzero(precise[:-1] & (probability[:-1] > probability[1:]))
    return float(np.nextafter(probability[cuts[-1]], 0)) if len(cuts) else 1.0
