"""Rows that one transform encoded, as another would have encoded them.

Tables are encoded once. A model may know fewer categories or columns than they hold, or other quantiles.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.curves import Curve
from fraud_models.data.features.transform import (
    MISSING_CODE,
    OTHER_CODE,
    Categorical,
    FeatureTransform,
    Numerical,
)

_Mapping = Callable[[np.ndarray], np.ndarray]


class Recoder:
    """A feature that `stored` lacks is missing, and a category that it has no code for is a rare one."""

    def __init__(self, stored: FeatureTransform, wanted: FeatureTransform) -> None:
        self._shapes = len(wanted.numerical), len(wanted.categorical)
        numbers = {feature.name: i for i, feature in enumerate(stored.numerical)}
        self._numbers = [
            (to, i, _number_mapping(stored.numerical[i], feature))
            for to, feature in enumerate(wanted.numerical)
            if (i := numbers.get(feature.name)) is not None
        ]
        categories = {feature.name: i for i, feature in enumerate(stored.categorical)}
        self._categories = [
            (to, i, _code_mapping(stored.categorical[i], feature))
            for to, feature in enumerate(wanted.categorical)
            if (i := categories.get(feature.name)) is not None
        ]

    def __call__(self, rows: Batch) -> Batch:
        numbers = np.full((len(rows), self._shapes[0]), np.nan, np.float32)
        for to, i, mapping in self._numbers:
            numbers[:, to] = mapping(rows.numbers[:, i])
        categories = np.full((len(rows), self._shapes[1]), MISSING_CODE, np.int32)
        for to, i, codes in self._categories:
            categories[:, to] = codes[rows.categories[:, i]]
        return replace(rows, numbers=numbers, categories=categories)


def _number_mapping(stored: Numerical, wanted: Numerical) -> _Mapping:
    """Exact but for rounding, within the range of `stored`."""
    first = int(np.searchsorted(stored.knots, wanted.knots[0]))
    part = slice(first, first + len(wanted.knots))
    if (stored.knots[part], stored.scores[part]) == (wanted.knots, wanted.scores):
        return lambda scores: scores.clip(np.float32(wanted.scores[0]), np.float32(wanted.scores[-1]))
    knots = np.union1d(stored.knots, np.clip(wanted.knots, stored.knots[0], stored.knots[-1]))
    scores, distinct = np.unique(stored.apply(knots), return_index=True)
    return Curve(scores.tolist(), wanted.apply(knots[distinct]).tolist())


def _code_mapping(stored: Categorical, wanted: Categorical) -> np.ndarray:
    return np.array([MISSING_CODE, OTHER_CODE, *(wanted.codes.get(n, OTHER_CODE) for n in stored.vocabulary)])
