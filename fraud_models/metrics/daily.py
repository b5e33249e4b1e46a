"""Metrics of a team that can investigate a fixed number of cards a day."""

import numpy as np

from fraud_models.metrics.ranking import checked_rows


def card_precision_at_k(
    day: np.ndarray, entity: np.ndarray, label: np.ndarray, score: np.ndarray, k: int = 100
) -> float:
    """The share of compromised cards among each day's top `k`, averaged over the days that have rows.

    A card has the highest score and label of its rows that day. Once found, it leaves later days.
    A day with fewer than `k` cards is still divided by `k`. Ties go to the card that sorts first.
    """
    fraud, score, _ = checked_rows(label, score)
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}.")
    if not len(day) == len(entity) == len(score) > 0:
        raise ValueError(
            f"day, entity and score need one length above 0, got {len(day)}, {len(entity)}, {len(score)}."
        )
    cards, card = np.unique(entity, return_inverse=True)
    _, day_number, rows_per_day = np.unique(day, return_inverse=True, return_counts=True)
    order = np.lexsort((card, -score.astype(np.float64), day_number))

    found = np.zeros(len(cards), dtype=bool)
    for rows in np.split(order, np.cumsum(rows_per_day)[:-1]):
        rows = rows[~found[card[rows]]]
        _, best_row = np.unique(card[rows], return_index=True)
        investigated = card[rows[np.sort(best_row)[:k]]]
        found[np.intersect1d(investigated, card[rows[fraud[rows]]])] = True
    return float(found.sum() / (k * len(rows_per_day)))
