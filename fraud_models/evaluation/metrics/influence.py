"""How much each row moves average precision, from which the precision of any sample of rows follows."""

import numpy as np


def ap_influence(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The derivative of AP by each row's weight."""
    level = np.unique(-score, return_inverse=True)[1]  # from the highest score down
    frauds, rows = np.bincount(level, weight * label), np.bincount(level, weight)
    found, flagged = frauds.cumsum(), np.maximum(rows.cumsum(), 1e-12)
    precision = found / flagged

    def from_here_down(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1]

    # A row changes the precision at which every fraud at or below it is found.
    if_genuine = -from_here_down(frauds * precision / flagged)
    if_fraud = precision - frauds @ precision / found[-1] + from_here_down(frauds * (1 - precision) / flagged)
    return np.where(label == 1, if_fraud[level], if_genuine[level]) / found[-1]
