"""What decisions catch and cost on labelled rows, with intervals."""

from typing import Any

import numpy as np

from fraud_models.evaluation.decisions.policy import ALLOW, BLOCK, REVIEW, Prices, at_stake
from fraud_models.evaluation.decisions.thresholds import exceeded_by

PER = 1000  # money is given for this many payments
_MAX_UNITS, _RESAMPLES = 2000, 1000
_RELIABILITY_EDGES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)

Figure = dict[str, Any]  # "value", and its 95% "interval"
Ratio = tuple[np.ndarray, np.ndarray]  # each row's part of a figure's numerator and denominator


class Resampler:
    """Bootstraps ratios of weighted sums by entity, every one on the same resamples.

    Many entities are first dealt into fewer groups. Groups are as independent as their entities, so the
    variance is the same, and the cost no longer grows with the rows.
    """

    def __init__(self, entity: np.ndarray, weight: np.ndarray, seed: int) -> None:
        rng = np.random.default_rng(seed)
        distinct, index = np.unique(entity, return_inverse=True)
        n_units = min(len(distinct), _MAX_UNITS)
        self._unit, self.weight = rng.permutation(len(distinct))[index] % n_units, weight
        draws = rng.multinomial(n_units, np.full(n_units, 1 / n_units), _RESAMPLES)
        self._draws = np.vstack([np.ones(n_units), draws])

    def figure(self, above: np.ndarray, below: np.ndarray) -> Figure | None:
        """None where no row counts. A share's interval also covers Wilson's: 14 of 14 resamples to itself."""
        figure = _figure(self._ratio(above, below))
        if figure and above.dtype == bool:
            weight = self.weight * below
            low, high = _wilson(figure["value"], weight.sum() ** 2 / np.square(weight).sum())
            figure["interval"] = [min(figure["interval"][0], low), max(figure["interval"][1], high)]
        return figure

    def difference(self, first: Ratio, second: Ratio) -> Figure | None:
        return _figure(self._ratio(*first) - self._ratio(*second))

    def _ratio(self, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        """On the rows as they are, then on each resample. NaN where the denominator is zero."""
        top, bottom = (self._draws @ np.bincount(self._unit, self.weight * part) for part in (above, below))
        return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)


def _figure(estimates: np.ndarray) -> Figure | None:
    if np.isnan(estimates[0]):
        return None
    return {"value": float(estimates[0]), "interval": np.nanquantile(estimates, [0.025, 0.975]).tolist()}


def _wilson(share: float, n: float) -> tuple[float, float]:
    pull = 1.96**2 / n
    spread = np.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    low, high = np.clip((share + pull / 2 + np.array([-spread, spread])) / (1 + pull), 0, 1).round(12)
    return float(low), float(high)


def outcome_ratios(
    decision: np.ndarray, label: np.ndarray, amount: np.ndarray | None, prices: Prices | None
) -> dict[str, Ratio]:
    """A fraud is caught if it is reviewed or blocked."""
    fraud, every = label == 1, np.ones(len(label))
    reviewed, blocked, caught = decision == REVIEW, decision == BLOCK, fraud & (decision != ALLOW)
    ratios = {
        "reviewed": (reviewed, every),
        "blocked": (blocked, every),
        "frauds_caught": (caught, fraud),
        "review_precision": (reviewed & fraud, reviewed),
        "block_precision": (blocked & fraud, blocked),
        "genuine_blocked": (blocked & ~fraud, ~fraud),
    }
    if amount is not None:
        money = PER * at_stake(amount, prices.usual_amount if prices else 0.0)
        ratios["fraud_amount_caught"] = (money * caught, every)
        ratios["fraud_amount_missed"] = (money * (fraud & ~caught), every)
        ratios["genuine_amount_blocked"] = (money * (blocked & ~fraud), every)
        if prices:
            costs = PER * prices.expected(fraud.astype(float), amount)
            ratios["cost"] = (costs[np.arange(len(label)), decision], every)
            ratios["cost_of_allowing_all"] = (costs[:, ALLOW], every)
    return ratios


def at_same_volumes(valid: np.ndarray, test: np.ndarray, *, reviewed: float, blocked: float) -> np.ndarray:
    """The test decisions of another score, once it reviews and blocks these shares of the validation rows.

    A coarse score could meet no share exactly, so ties are broken by a fixed draw.
    """
    both = np.concatenate([valid, test])
    rank = np.empty(len(both))
    rank[np.lexsort((np.random.default_rng(0).random(len(both)), both))] = np.arange(len(both))
    decision = np.full(len(test), ALLOW)
    for action, share in ((REVIEW, reviewed + blocked), (BLOCK, blocked)):
        if n_rows := round(share * len(valid)):
            decision[rank[len(valid) :] > exceeded_by(rank[: len(valid)], n_rows)] = action
    return decision


def reliability(probability: np.ndarray, label: np.ndarray, resampler: Resampler) -> list[dict[str, Any]]:
    """The mean probability and the share of frauds, in each band of probability that has rows."""
    band = np.digitize(probability, _RELIABILITY_EDGES)
    return [
        {
            "rows": int(rows.sum()),
            "frauds": int(label[rows].sum()),
            "predicted": float(np.average(probability[rows], weights=resampler.weight[rows])),
            "observed": resampler.figure((label == 1) & rows, rows),
        }
        for rows in (band == number for number in np.unique(band))
    ]
