"""Finds the groups of features that hurt, with untuned LightGBM fits that are judged on held-out rows."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import ValueTable, telling_numbers
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.evaluation.metrics.ranking import average_precision

ROWS_OF_A_CLASS = 20_000
MIN_FRAUDS = 30  # with fewer on either side, the usual choice stands
MIN_GAIN = 0.01  # of AP, as a share, for a change from the usual choice
_CHANCE_GAIN = 0.5  # divided by the root of the number of frauds, a gain that may well be chance
_MAX_TRIED = 24  # groups
# The fits must be able to go deep and long. Some tables keep their signal in fine detail, which shallow trees miss and
# derived features drown, and a quicker fit would then keep features that harm the real model.
_MAX_TREES, _PATIENCE = 1000, 20
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "max_depth": 8,
    "num_leaves": 128,
    "max_bin": 1023,
    "histogram_pool_size": 256,
    "feature_fraction": 0.8,
    "min_data_in_leaf": 8,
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
    optional: Collection[str],
    ids: Sequence[str],
    seed: int,
) -> set[str]:
    """A group in `derived` stays unless it hurts. An `optional` group, or a column in `ids`, goes unless it helps.

    The search leaves that usual choice for all derived features, or for none, if that is clearly better. It then turns
    each group once.
    """
    listed = {**derived, **{name: [name] for name in ids}}
    groups = {title: set(names) for title, names in listed.items() if set(names) & set(transform.names)}
    usual = frozenset(title for title in groups if title in optional or title in ids)

    def names_of(left_out: frozenset) -> set[str]:
        return set().union(*(groups[title] for title in left_out))

    if (
        min(part.label.sum() for part in (train, valid)) < MIN_FRAUDS
        or train.label.all()
        or valid.label.all()
    ):
        return names_of(usual)
    import lightgbm as lgb

    scale, names = train.weight[train.label == 1].mean(), transform.names
    n_numbers, judged = len(transform.numerical), names_of(frozenset(groups))
    columns = telling_numbers(train, valid, [i for i, name in enumerate(names) if name in judged])
    values = ValueTable.of(train, columns, paired=True)  # as the trees have them
    train, valid = values.extended(train, own=True), values.extended(valid, own=False)
    names, n_numbers = names[:n_numbers] + [""] * values.width + names[n_numbers:], n_numbers + values.width

    @cache
    def merit(left_out: frozenset) -> float:
        dropped = names_of(left_out)
        if not (kept := [i for i, name in enumerate(names) if name not in dropped]):
            return 0
        categorical = [place for place, i in enumerate(kept) if i >= n_numbers]
        later = valid.matrix()[:, kept]
        rows = lgb.Dataset(
            train.matrix()[:, kept], train.label, weight=train.weight / scale, categorical_feature=categorical
        )
        by_round: dict[int, np.ndarray] = {}

        def keep(scores: np.ndarray, _: lgb.Dataset) -> list:
            """The best round is among the latest, and LightGBM has scored the rows after each."""
            by_round[now := max(by_round, default=0) + 1] = scores.copy()
            by_round.pop(now - _PATIENCE - 1, None)
            return []

        booster = lgb.train(
            _SETTINGS | {"seed": seed},
            rows,
            _MAX_TREES,
            valid_sets=[rows.create_valid(later, valid.label, weight=valid.weight)],
            feval=keep,
            keep_training_booster=True,
            callbacks=[lgb.early_stopping(_PATIENCE, verbose=False)],
        )
        return average_precision(valid.label, by_round[booster.best_iteration], valid.weight)

    frauds = valid.weight[valid.label == 1]
    n_effective = frauds.sum() ** 2 / np.square(frauds).sum()  # a few heavy frauds are as noisy as few frauds
    margin, best = 1 + max(MIN_GAIN, _CHANCE_GAIN / n_effective**0.5), usual
    for start in (usual - set(optional), frozenset(groups) - set(ids)):
        best = start if merit(start) > margin * merit(best) else best
    for title in list(groups)[:_MAX_TRIED]:
        needed = 1 / margin if title in set(ids) - best else margin
        best = best ^ {title} if merit(best ^ {title}) > needed * merit(best) else best
    return names_of(best)
