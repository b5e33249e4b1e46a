"""Decides, on the driver, which features are derived and which of them validation leaves out."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.schema import Config
from fraud_models.data.batch import Batch
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.derived.tallies import Tallying, wide_groups
from fraud_models.data.derived.times import OtherTimes
from fraud_models.data.derived.usefulness import ROWS_OF_A_CLASS, declined_features
from fraud_models.data.derived.usual import MAX_ROWS, MIN_VALUES, find_usual
from fraud_models.data.features.hashing import Hasher
from fraud_models.data.features.transform import FeatureTransform
from spark_jobs.derive import Deriver, decision_weights, plain_weights, raw_features, times_of

_LATEST_SHARE = 0.25


def candidates(
    begun: Derivation,
    drawn: pa.RecordBatch,
    features: list[str],
    plain: FeatureTransform,
    config: Config,
    *,
    typed: bool,
) -> tuple[Derivation, dict[str, str]]:
    """`begun` has the history, if any. Also returns why each unused column of times is so."""
    data, raw, times = config.data, raw_features(drawn, features), OtherTimes([], {})
    if begun.history:
        times = OtherTimes.among(raw, times_of(drawn), data, typed=typed)
    if config.paper:
        return replace(begun, times=times.usable), times.refused
    n_distinct = {
        name: len(pc.unique(plain.notation.categories(pc.unique(raw[name]))))
        for name in (feature.name for feature in plain.categorical)
        if name not in data.history
    }
    by_decision = decision_weights(drawn)
    label, fraud_rate = drawn["label"].to_numpy(zero_copy_only=False), None
    if (not data.time or data.states_delay or data.outcomes) and (known := ~np.isnan(label)).any():
        fraud_rate = round(
            float(np.average(label[known], weights=plain_weights(drawn, data, by_decision)[known])), 6
        )
    some = raw[:MAX_ROWS]
    usual = find_usual(
        {
            name: Hasher(plain.notation).column(some[name], name)
            for name, n in n_distinct.items()
            if n > MIN_VALUES
        },
        {each.name: plain.raw_numbers(some[each.name], each.name) for each in plain.numerical},
    )
    tallying = Tallying(wide_groups(n_distinct, len(raw)), fraud_rate, by_decision, *usual)
    return replace(begun, times=times.usable, tallying=tallying if tallying.tallied else None), times.refused


def declined(
    deriver: Deriver,
    transform: FeatureTransform,
    features: list[str],
    train: pa.RecordBatch,
    valid: pa.RecordBatch | None,
    config: Config,
) -> set[str]:
    """Without validation rows, the latest quarter of the training rows takes their place."""
    if valid is None:
        time, mature = times_of(train), train["_mature"].to_numpy(zero_copy_only=False)
        is_late = time > np.quantile(time[mature], 1 - _LATEST_SHARE)
        train, valid = train.filter(~is_late), train.filter(is_late)

    def labelled(rows: pa.RecordBatch, power: float = 1) -> Batch:
        label = rows["label"].to_numpy(zero_copy_only=False)
        weight = plain_weights(rows, config.data, decision_weights(rows)) ** power
        classes = [np.flatnonzero(label == each) for each in (0, 1)]
        for places in classes:
            weight[places] *= max(len(places) / ROWS_OF_A_CLASS, 1)
        chosen = np.concatenate([places[:ROWS_OF_A_CLASS] for places in classes])  # the rows' order is random
        return Batch(
            *transform.apply(deriver.raw(rows.take(chosen), features)), label[chosen], weight[chosen]
        )

    derivation = deriver.derivation
    return declined_features(
        transform,
        labelled(train, 0.5),  # at their whole weight, a few blocked rows would make each fit a lottery
        labelled(valid),
        derived=derivation.groups,
        optional=derivation.tallying.titled if derivation.tallying else (),
        ids=config.data.history,
        seed=config.seed,
    )
