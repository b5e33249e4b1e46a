"""Checks of single features, on a sample of the training period."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from fraud_models.data.checks.finding import Finding
from fraud_models.evaluation.metrics.ranking import precision_recall_curve, roc_auc

N_BINS = 20
_MIN_PER_CLASS = 20


def to_bins(values: np.ndarray, n_bins: int = N_BINS) -> np.ndarray:
    """Bins of about equal size, with missing values in bin 0 and each common value in a bin of its own."""
    present = values[~np.isnan(values)]
    edges: np.ndarray = (
        np.unique(np.quantile(present, np.linspace(0, 1, n_bins + 1), method="lower"))
        if len(present)
        else present
    )
    return np.where(
        np.isnan(values), 0, np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    )


def check_leaks(
    features: dict[str, np.ndarray], label: np.ndarray, weight: np.ndarray, key: np.ndarray
) -> Finding:
    """Looks for a feature that, alone, predicts the label of rows that it was not fitted on.

    `features` holds float numbers and integer category codes of labelled rows.
    """
    name, label = "No feature gives the label away", label.astype(float)
    if min(label.sum(), (1 - label).sum()) < _MIN_PER_CLASS:
        return Finding(name, False, "Not checked: the sample holds too few frauds or too few genuine rows.")
    leaks = []
    for feature, values in features.items():
        is_number = values.dtype.kind == "f"
        scores = [rate_in_other_half(to_bins(values, 100) if is_number else values, label, key % 2 == 0)]
        if is_number:  # a rare extreme can be far narrower than a bin
            scores += [np.nan_to_num(sign * values, nan=-10) for sign in (1, -1)]
        if any(_gives_away(label, score, weight) for score in scores):
            leaks.append(feature)
    if not leaks:
        return Finding(name, True, "No single feature separates frauds from genuine rows almost perfectly.")
    return Finding.stop(
        name,
        f"{', '.join(map(repr, leaks))} alone separates frauds from genuine rows almost perfectly. If it is only "
        f"known after the decision, a model that learns from it is useless on live payments. {exclude_or_vouch(leaks)}",
    )


def exclude_or_vouch(columns: Sequence[str]) -> str:
    listed = json.dumps(list(columns), ensure_ascii=False)
    return f"Add {listed} to data.exclude or, if the value is known before the decision, to data.known_in_advance."


def rate_in_other_half(bins: np.ndarray, label: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Each row's estimate of `label` from its bin, by the half of the rows that it is not in."""
    score = np.empty(len(label))
    for fitted in (half, ~half):
        frauds = np.bincount(bins[fitted], label[fitted], bins.max() + 1)
        rows = np.bincount(bins[fitted], minlength=bins.max() + 1)
        score[~fitted] = ((frauds + label.mean()) / (rows + 1))[bins[~fitted]]
    return score


def _gives_away(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> bool:
    recall, precision = precision_recall_curve(label, score, weight)
    nearly_pure = 1 - precision <= 0.02 * np.average(1 - label, weights=weight)
    return roc_auc(label, score) >= 0.99 or bool(np.any(nearly_pure & (recall >= 0.5)))


def check_random_cg(features: dict[str, np.ndarray], in_cg: np.ndarray) -> Finding:
    """Compares the labelled Control Group with all other traffic, one feature at a time.

    A difference counts when it is beyond chance and large: 5% of the rows lie in other bins, or one
    bin's share is off by a factor of two.
    """
    name = "The Control Group looks random"
    differing = []
    for feature, values in features.items():
        bins = to_bins(values) if values.dtype.kind == "f" else np.minimum(values, N_BINS)
        rows, observed = np.bincount(bins), np.bincount(bins, in_cg)
        expected = rows * in_cg.mean()
        usable = np.minimum(expected, rows - expected) >= 5
        if not usable.any():
            continue
        gap = (observed - expected)[usable]
        variance = expected[usable] * (1 - in_cg.mean())
        chance = chdtrc(max(usable.sum() - 1, 1), np.sum(gap**2 / variance))
        inside, outside = observed[usable] / in_cg.sum(), (rows - observed)[usable] / (~in_cg).sum()
        far_off = ((inside > 2 * outside) | (outside > 2 * inside)) & (gap**2 > 16 * variance)
        large = np.abs(inside - outside).sum() / 2 >= 0.05 or far_off.any()
        if large and chance < 1e-3 / len(features):
            differing.append((chance, feature))
    if not differing:
        return Finding(name, True, "It matches the other traffic in every feature, as far as chance allows.")
    worst = ", ".join(feature for _, feature in sorted(differing)[:5])
    return Finding(
        name,
        False,
        f"The Control Group differs from the other traffic in {worst}. Results on it may not hold for all. "
        "Check how it was drawn; if its rate varies and was logged, give data.label_probability.",
    )


def check_codes(examples: Mapping[str, str]) -> Finding:
    """`examples` has a value of each column that became categories unasked, though it looks like numbers."""
    check = "No number is read as a category"
    if not examples:
        return Finding(check, True, "No column of numbers was taken for codes.")
    shown = ", ".join(f"{name!r} (such as {value!r})" for name, value in list(examples.items())[:10])
    return Finding(
        check,
        False,
        f"{len(examples):,} text column(s) look like numbers, and were read as categories: {shown}. List "
        "quantities in data.numerical, and codes in data.categorical.",
    )
