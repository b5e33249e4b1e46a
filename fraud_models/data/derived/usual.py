"""Sets a number against what is usual for its category: 500 is much for a coffee and little for a flight.

A model could learn each category's level from labels, but few rows have one. This needs none. Levels are means of
logarithms, in whole steps so that they can be tallied.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fraud_models.data.features.transform import as_float32

MAX_NUMBERS, MAX_CATEGORIES, MAX_ROWS = 4, 3, 50_000  # of those that are used, and the rows that choose them
MIN_VALUES = 20  # of a number or a category. A tree tells fewer apart by itself
# The share of a number's variance that lies between categories. Near 1, the number only names its category.
MIN_EXPLAINED, MAX_EXPLAINED = 0.1, 0.98
MIN_CORRELATION = 0.3  # within categories, of two numbers whose ratio is a feature too, as a unit price is
NO_STEPS = 0  # of a missing number
_MAX_TRIED = 16  # categories
_MIN_COMPARED = 200  # rows that share their category with an earlier one
_STEPS, _LARGEST = 1024, 32  # to a unit of the logarithm, and its bound


@dataclass(frozen=True)
class Usual:
    """The numbers that are set against one category."""

    category: str
    numbers: list[str]
    ratios: list[list[str]]

    @property
    def names(self) -> list[str]:
        quantities = [*self.numbers, *map(" per ".join, self.ratios)]
        return [f"{quantity}, over the usual for this {self.category}" for quantity in quantities]

    @property
    def exponents(self) -> dict[str, dict[str, int]]:
        """For each feature, whether it rises (1) or falls (-1) with each of its numbers."""
        powers = [*({number: 1} for number in self.numbers), *({a: 1, b: -1} for a, b in self.ratios)]
        return dict(zip(self.names, powers, strict=True))

    def joined(self, other: "Usual") -> "Usual":
        numbers = self.numbers + [each for each in other.numbers if each not in self.numbers]
        return Usual(
            self.category, numbers, self.ratios + [each for each in other.ratios if each not in self.ratios]
        )

    def features(self, steps: np.ndarray, n_known: np.ndarray, total: np.ndarray) -> np.ndarray:
        """[rows, names], from three of [rows, numbers]: a row's own steps, and the count and sum of others'."""
        mean = np.where((steps != NO_STEPS) & (n_known > 0), total / np.maximum(n_known, 1), np.nan)
        above = dict(zip(self.numbers, (steps - mean).T / _STEPS, strict=True))
        return np.exp(
            np.column_stack([*above.values(), *(above[a] - above[b] for a, b in self.ratios)]).clip(-80, 80)
        )


def unit_of(values: np.ndarray) -> float:
    """Well above it, the scale is logarithmic. Below, it is linear, which leaves room for zeros and refunds."""
    sizes = np.abs(as_float32(values))
    return float(np.quantile(sizes[np.isfinite(sizes) & (sizes > 0)], 0.01, method="lower")) / 8


def steps_of(values: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    """int64, and positive unless the number is missing."""
    logarithm = np.arcsinh(as_float32(values).astype(float) / unit).clip(-_LARGEST, _LARGEST)
    return np.nan_to_num(np.rint((logarithm + _LARGEST) * _STEPS) + 1, nan=NO_STEPS).astype(np.int64)


def is_counted(steps: np.ndarray) -> np.ndarray:
    """A zero often marks a mere check of a card, or a fault in the feed, and would drag a mean of logarithms far."""
    return (steps != NO_STEPS) & (steps != _LARGEST * _STEPS + 1)


def find_usual(
    categories: Mapping[str, np.ndarray], numbers: Mapping[str, np.ndarray]
) -> tuple[list[Usual], dict[str, float]]:
    """The categories that say most about some numbers, and those numbers' units. Categories come as hashes."""
    units = {
        name: unit_of(each)
        for name, each in numbers.items()
        if np.isfinite(np.unique(as_float32(each))).sum() > MIN_VALUES
    }
    codes = {name: np.unique(each, return_inverse=True)[1] for name, each in categories.items()}
    widest = sorted(
        (name for name in codes if codes[name].max() >= MIN_VALUES), key=lambda name: -codes[name].max()
    )
    steps = {name: steps_of(numbers[name], unit) for name, unit in units.items()}
    found = []
    for category in widest[:_MAX_TRIED]:
        explained = {name: _within(each, codes[category])[1] for name, each in steps.items()}
        telling = (name for name in steps if MIN_EXPLAINED < explained[name] < MAX_EXPLAINED)
        if chosen := sorted(telling, key=lambda name: -explained[name])[:MAX_NUMBERS]:
            left = {name: _within(steps[name], codes[category])[0] for name in chosen}
            ratios = [
                [a, b]
                for a, b in combinations(chosen, 2)
                if np.corrcoef(left[a], left[b])[0, 1] > MIN_CORRELATION
            ]
            found.append((explained[chosen[0]], Usual(category, chosen, ratios)))
    best = [usual for _, usual in sorted(found, key=lambda each: -each[0])[:MAX_CATEGORIES]]
    return best, {name: units[name] for usual in best for name in usual.numbers}


def _within(steps: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's distance from its category's mean, and the share of variance between categories, free of chance."""
    known = is_counted(steps)
    n_rows, total = np.bincount(codes, known), np.bincount(codes, steps * known)
    left = (steps - (total / np.maximum(n_rows, 1))[codes]) * known
    n_compared = known.sum() - np.count_nonzero(n_rows)
    if n_compared < _MIN_COMPARED:
        return left, 0
    return left, 1 - left @ left / n_compared / max(steps[known].var(), 1)
