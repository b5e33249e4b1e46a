"""Extends a transform by what later traffic shows. It only grows, so no stored value changes its meaning."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraud_models.config.schema import Data
from fraud_models.data.features.fit import fit_columns, fit_vocabulary, safe_names
from fraud_models.data.features.parsing import is_text
from fraud_models.data.features.transform import Categorical, FeatureTransform, Numerical, as_float32

MIN_VALUES = 50  # of a column that was empty, or beyond the range of a number
MAX_VOCABULARY = 10_000
_MIN_SHARE_BEYOND = 0.005
_NEW_KNOTS = 50
_OUTGROWN, _OUTGROWN_SHARE = 1.5, 0.02


def grown(
    transform: FeatureTransform,
    sample: pa.RecordBatch,
    is_fraud: np.ndarray,
    data: Data,
    *,
    typed: bool,
    derived: Collection[str] = (),
) -> FeatureTransform:
    """With the sample's new categories, its newly filled columns, and its numbers beyond the known range.

    A column waits until enough frauds have their label since it was first filled, so that a leak in it would show.
    The sample is in the order of time.
    """
    taken = safe_names(
        [*transform.columns, *(name for name in sample.schema.names if name not in transform.names)]
    )
    filled = {}
    for name in (name for name in sample.schema.names if name not in transform.names):
        column = transform.notation.text(sample[name]) if is_text(sample[name].type) else sample[name]
        present = ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        if present.sum() >= MIN_VALUES and is_fraud[present.argmax() :].sum() >= MIN_VALUES:
            filled[name] = taken[name]
    added, _ = fit_columns(sample, filled, data, typed=typed)
    return replace(
        transform,
        numerical=[
            _wider(f, transform.raw_numbers(sample[f.name], f.name), f.name in derived)
            for f in transform.numerical
        ]
        + added.numerical,
        categorical=[_longer(f, transform.notation.categories(sample[f.name])) for f in transform.categorical]
        + added.categorical,
        worded_flags=transform.worded_flags + added.worded_flags,
    )


def _longer(feature: Categorical, names: pa.Array) -> Categorical:
    new = [name for name in fit_vocabulary(names) if name not in feature.codes]
    return replace(feature, vocabulary=(feature.vocabulary + new)[:MAX_VOCABULARY])


def _wider(feature: Numerical, values: np.ndarray, is_derived: bool) -> Numerical:
    """New knots run on from either end, by at most one unit of score."""
    values = as_float32(values)
    values = values[np.isfinite(values)]
    # A count or an age leaves its range a little every day, and its scores would then rise without end.
    if is_derived and np.sum(values > _OUTGROWN * abs(feature.knots[-1])) < _OUTGROWN_SHARE * len(values):
        return feature

    def beyond(sign: int, end: int) -> tuple[list[float], list[float]]:
        outside = sign * values[sign * values > sign * feature.knots[end]]
        if len(outside) < max(MIN_VALUES, _MIN_SHARE_BEYOND * len(values)):
            return [], []
        knots = np.unique(np.quantile(outside, np.linspace(0, 1, _NEW_KNOTS), method="lower"))
        scores = feature.scores[end] + sign * np.arange(1, len(knots) + 1) / len(knots)
        return (sign * knots)[::sign].tolist(), scores[::sign].tolist()

    (low, low_scores), (high, high_scores) = beyond(-1, 0), beyond(1, -1)
    return replace(
        feature, knots=low + feature.knots + high, scores=low_scores + feature.scores + high_scores
    )
