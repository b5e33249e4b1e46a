"""Finds the groups of features that hurt, with quick LightGBM fits that are judged on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import lightgbm as lgb
import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.evaluation.metrics.ranking import average_precision

ROWS_OF_A_CLASS = 20_000
MIN_FRAUDS = 30  # with fewer on either side, the usual choice stands
MIN_GAIN = 0.01  # of AP, as a share, for a change from the usual choice
_CHANCE_GAIN = 0.5  # divided by the root of the number of frauds, a gain that may well be chance
_MAX_TRIED = 24  # groups
_N_TREES = 100
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "max_depth": 5,
    "feature_fraction": 0.7,
    "min_data_in_leaf": 32,
    "lambda_l2": 5.0,
    "cat_smooth": 100.0,
    "cat_l2": 50.0,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def declined_features(
    transform: FeatureTransform,
    train: Batch,
    valid: Batch,
    *,
    derived: Mapping[str, Sequence[str]],
    ids: Sequence[str],
    seed: int,
) -> set[str]:
    """A group in `derived` stays unless it hurts. A column in `ids`, whose past is summarised, goes unless it helps.

    The search begins with all derived features or with none, whichever is better, and then turns each group once.
    """
    listed = {**derived, **{name: [name] for name in ids}}
    groups = {title: set(names) for title, names in listed.items() if set(names) & set(transform.names)}
    usual = frozenset(title for title in groups if title not in derived)

    def names_of(left_out: frozenset) -> set[str]:
        return set().union(*(groups[title] for title in left_out))

    if (
        min(part.label.sum() for part in (train, valid)) < MIN_FRAUDS
        or train.label.all()
        or valid.label.all()
    ):
        return names_of(usual)
    fitted, judged = replace(train, weight=train.weight / train.weight[train.label == 1].mean()), valid
    matrices = fitted.matrix(), judged.matrix()

    @cache
    def merit(left_out: frozenset) -> float:
        dropped = names_of(left_out)
        if not (kept := [i for i, name in enumerate(transform.names) if name not in dropped]):
            return 0
        categorical = [place for place, i in enumerate(kept) if i >= len(transform.numerical)]
        rows = lgb.Dataset(
            matrices[0][:, kept], fitted.label, weight=fitted.weight, categorical_feature=categorical
        )
        margins = lgb.train(_SETTINGS | {"seed": seed}, rows, _N_TREES).predict(matrices[1][:, kept])
        handicap = (1 + max(MIN_GAIN, _CHANCE_GAIN / valid.label.sum() ** 0.5)) ** len(left_out ^ usual)
        return average_precision(judged.label, np.asarray(margins), judged.weight) / handicap

    best = max(usual, frozenset(groups) - usual, key=merit)
    for title in list(groups)[:_MAX_TRIED]:
        best = max(best, best ^ {title}, key=merit)
    return names_of(best)
