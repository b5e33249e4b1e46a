"""Metrics of one score vector. Labels are 0 or 1, and a higher score means more likely fraud."""

import numpy as np


def average_precision(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The precision at each fraud's score, averaged over frauds. Tied rows share one threshold."""
    found, flagged = _at_fraud_thresholds(*checked_rows(label, score, weight))
    return float(np.sum(np.diff(found, prepend=0) * (found / flagged)) / found[-1])


def calibrated_average_precision(
    label: np.ndarray, score: np.ndarray, reference_rate: float, weight: np.ndarray | None = None
) -> float:
    """The AP that these scores would have at the fraud rate `reference_rate` (Siblini et al., 2020)."""
    fraud, score, weight = checked_rows(label, score, weight)
    rate = np.average(fraud, weights=weight)
    factor = np.where(fraud, reference_rate * (1 - rate), rate * (1 - reference_rate))
    return average_precision(fraud, score, factor if weight is None else factor * weight)


def precision_recall_curve(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None, *, n_points: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """At most `n_points` exact (recall, precision) points, spread over recall, which rises to 1."""
    if n_points < 2:
        raise ValueError(f"n_points must be at least 2, got {n_points}.")
    found, flagged = _at_fraud_thresholds(*checked_rows(label, score, weight))
    recall, precision = found / found[-1], found / flagged
    if len(recall) <= n_points:
        return recall, precision
    kept = np.unique(np.searchsorted(recall, np.linspace(0, 1, n_points)))
    return recall[kept], precision[kept]


def roc_auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The chance that a fraud scores above a genuine row, a tie counting half."""
    fraud, score, weight = checked_rows(label, score, weight)
    if fraud.all() or not fraud.any():
        raise ValueError("ROC AUC needs both frauds and genuine rows, got one class only.")
    if weight is None:
        weight = np.ones(len(score))
    genuine_score, genuine_weight = score[~fraud], weight[~fraud]
    order = np.argsort(genuine_score)
    ranked = genuine_score[order]
    mass = np.concatenate([[0.0], np.cumsum(genuine_weight[order])])
    below = mass[np.searchsorted(ranked, score[fraud], side="left")]
    below_or_tied = mass[np.searchsorted(ranked, score[fraud], side="right")]
    return float(np.average(below + below_or_tied, weights=weight[fraud]) / (2 * mass[-1]))


def checked_rows(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The label as booleans, the score and the float64 weight, without the rows that weigh nothing."""
    label, score = np.asarray(label), np.asarray(score)
    if label.ndim != 1 or score.shape != label.shape:
        raise ValueError(f"label and score must be vectors of one length, got {label.shape}, {score.shape}.")
    fraud = label == 1
    if np.count_nonzero(fraud) + np.count_nonzero(label == 0) != len(label):
        raise ValueError(f"A label must be 0 or 1, got {label[~fraud & (label != 0)][0]}.")
    if np.isnan(score).any():
        raise ValueError(f"A score must not be NaN, but {np.isnan(score).sum()} of {len(score)} are.")
    if weight is None:
        return fraud, score, None
    weight = np.asarray(weight, dtype=np.float64)
    if weight.shape != label.shape:
        raise ValueError(f"weight must have the label's shape {label.shape}, got {weight.shape}.")
    valid = (weight >= 0) & (weight < np.inf)
    if not valid.all():
        raise ValueError(f"A weight must be finite and not negative, got {weight[~valid][0]}.")
    counts = weight > 0
    return (fraud, score, weight) if counts.all() else (fraud[counts], score[counts], weight[counts])


def _at_fraud_thresholds(
    fraud: np.ndarray, score: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of frauds, and of all rows, at or above each distinct fraud score, highest first."""
    frauds = np.flatnonzero(fraud)
    if not len(frauds):
        raise ValueError(f"Precision and recall need at least one fraud, got none in {len(fraud)} rows.")
    fraud_score = score[frauds]
    thresholds = np.unique(fraud_score)[::-1]
    if weight is None:
        return _weight_from(thresholds, fraud_score, None), _weight_from(thresholds, score, None)
    return _weight_from(thresholds, fraud_score, weight[frauds]), _weight_from(thresholds, score, weight)


def _weight_from(thresholds: np.ndarray, score: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    if weight is None:
        # Sorting values alone is several times faster than finding their order.
        return len(score) - np.searchsorted(np.sort(score), thresholds)
    order = np.argsort(score)
    n_rows = len(score) - np.searchsorted(score, thresholds, sorter=order)
    return np.cumsum(weight[order[::-1]])[n_rows - 1]
