"""Metrics of a team that can investigate a fixed number of payments, or cards, a day."""

import numpy as np

from fraud_models.evaluation.metrics.ranking import checked_rows


def precision_at_k(label: np.ndarray, score: np.ndarray, k: float, weight: np.ndarray | None = None) -> float:
    """The share of frauds in the top `k`, where a row counts for its weight. Tied rows share what is left."""
    fraud, score, weight = checked_rows(label, score, weight)
    weight = np.ones(len(score)) if weight is None else weight
    _, group = np.unique(-score, return_inverse=True)
    flagged, found = (np.append(0, np.cumsum(np.bincount(group, w))) for w in (weight, weight * fraud))
    return float(np.interp(k, flagged, found) / k)


class CardSearch:
    """Each day, the top `k` cards are investigated. A card that was found compromised leaves later days."""

    def __init__(self, k: int) -> None:
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}.")
        self._k = k
        self._found: list[object] = []

    def investigate(self, card: np.ndarray, label: np.ndarray, score: np.ndarray) -> float:
        """The share of `k` that is compromised. A card has the highest score and label of its rows that day.

        Ties go to the card that sorts first.
        """
        fraud, score, _ = checked_rows(label, score)
        rows = np.lexsort((card, -score.astype(np.float64)))
        rows = rows[~np.isin(card[rows], np.array(self._found, card.dtype))]
        _, best_row = np.unique(card[rows], return_index=True)
        caught = np.intersect1d(card[rows[np.sort(best_row)[: self._k]]], card[fraud])
        self._found += caught.tolist()
        return len(caught) / self._k


def card_precision_at_k(
    day: np.ndarray, entity: np.ndarray, label: np.ndarray, score: np.ndarray, k: int = 100
) -> float:
    """`CardSearch`, averaged over the days that have rows."""
    if not len(day) == len(entity) == len(score) > 0:
        raise ValueError(
            f"day, entity and score need one length above 0, got {len(day)}, {len(entity)}, {len(score)}."
        )
    search, each = CardSearch(k), (day == today for today in np.unique(day))
    return float(np.mean([search.investigate(entity[rows], label[rows], score[rows]) for rows in each]))
