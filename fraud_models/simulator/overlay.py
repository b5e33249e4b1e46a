"""Selection bias laid over a fully labelled table, so that the truth behind the bias is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fraud_models.errors import InputError
from fraud_models.simulator.incumbent import check_selection, fit_incumbent, incumbent_score, random_rows


@dataclass(frozen=True)
class Overlay:
    """Rows before `first_row` trained the incumbent and are dropped. The arrays cover the other rows."""

    first_row: int
    score: np.ndarray
    blocked: np.ndarray  # For a Control Group row, what the decision would have been.
    in_cg: np.ndarray
    labelled: np.ndarray


def lay_bias(
    features: np.ndarray,
    categorical: Sequence[int],
    label: np.ndarray,
    *,
    block_rate: float,
    cg_rate: float,
    hidden_signal: float,
    seed: int,
) -> Overlay:
    """Train an incumbent on the first 10% of the rows, and let it block its top scores among the rest.

    `features` is [rows, features] in time order, with NaN for missing and codes in the `categorical` columns.
    """
    check_selection(block_rate=block_rate, cg_rate=cg_rate, hidden_signal=hidden_signal, seed=seed)
    label = np.asarray(label)
    first_row = len(label) // 10
    _check_table(features, label, first_row)
    noise_rng, cg_rng, tie_rng = np.random.default_rng(seed).spawn(3)

    incumbent = fit_incumbent(features[:first_row], categorical, label[:first_row], n_trees=100, n_leaves=15)
    score = incumbent_score(incumbent, features[first_row:], label[first_row:], hidden_signal, noise_rng)

    n_rows = len(score)
    # Trees give many rows one score. Breaking ties by position would block one end of the period.
    highest_first = np.lexsort((tie_rng.random(n_rows), -score))
    blocked = np.zeros(n_rows, dtype=bool)
    blocked[highest_first[: round(block_rate * n_rows)]] = True
    in_cg = random_rows(n_rows, round(cg_rate * n_rows), cg_rng)
    return Overlay(first_row=first_row, score=score, blocked=blocked, in_cg=in_cg, labelled=in_cg | ~blocked)


def _check_table(features: np.ndarray, label: np.ndarray, first_row: int) -> None:
    if features.ndim != 2 or label.shape != features.shape[:1] or not features.shape[1]:
        raise InputError(
            "The table needs at least one feature and one label per row, "
            f"got features of shape {features.shape} and labels of shape {label.shape}."
        )
    n_unknown = np.count_nonzero((label != 0) & (label != 1))
    if n_unknown:
        raise InputError(
            f"Selection bias needs a fully labelled table, but {n_unknown:,} of {len(label):,} rows "
            "are neither fraud nor genuine. Remove those rows."
        )
    n_frauds = np.count_nonzero(label[:first_row])
    if n_frauds in (0, first_row):
        raise InputError(
            f"The first 10% of the table ({first_row:,} rows) train the incumbent, but hold "
            f"{'no genuine row' if n_frauds else 'no fraud'}. Use a longer table, or one in time order "
            "if this one is sorted by its label."
        )
