import numpy as np
import pyarrow as pa

from fraud_models.config.schema import Data
from fraud_models.data.batch import Batch
from fraud_models.data.derived.usefulness import declined_features
from fraud_models.data.features.fit import fit_transform


def period(seed, turned, n_rows=3000):
    rng = np.random.default_rng(seed)
    fraud = rng.random(n_rows) < 0.1
    columns = {
        "plain": rng.normal(size=n_rows) + fraud,
        "helps": rng.normal(size=n_rows) + fraud,
        "also helps": rng.normal(size=n_rows) + 1.5 * fraud,
        "noise": rng.normal(size=n_rows),
        "turns": rng.normal(size=n_rows) + 2 * fraud * (-1 if turned else 1),
        "telling id": np.where(fraud & (rng.random(n_rows) < 0.5), "x", rng.choice(list("abc"), n_rows)),
        "idle id": rng.integers(40, size=n_rows).astype(str),
    }
    return pa.record_batch(columns), fraud.astype(np.float32)


def declined(n_rows):
    periods = period(0, False, n_rows), period(1, True, n_rows)
    transform, _ = fit_transform(periods[0][0], Data(source="", label="y"), typed=True)
    train, valid = (Batch(*transform.apply(raw), label, np.ones(len(label))) for raw, label in periods)
    groups = {"first": ["helps"], "second": ["turns"], "third": ["also helps"], "fourth": ["noise"]}
    return declined_features(
        transform,
        train,
        valid,
        derived=groups,
        optional=["third", "fourth"],
        ids=["telling id", "idle id"],
        seed=0,
    )


def test_what_hurts_later_rows_goes_and_what_is_optional_stays_only_if_it_helps():
    assert declined(3000) == {"turns", "noise", "idle id"}


def test_a_feature_that_only_repeats_what_exact_values_say_is_not_needed():
    def period(seed):
        rng = np.random.default_rng(seed)
        fee = rng.integers(3000, size=20_000)
        is_risky = (np.random.default_rng(9).random(3000) < 0.2)[fee]
        label = (is_risky & (rng.random(20_000) < 0.9)).astype(np.float32)
        return pa.record_batch({"fee": fee / 100, "echo": is_risky + rng.normal(0, 0.3, 20_000)}), label

    periods = period(0), period(1)
    transform, _ = fit_transform(periods[0][0], Data(source="", label="y"), typed=True)
    train, valid = (Batch(*transform.apply(raw), label, np.ones(len(label))) for raw, label in periods)
    judged = {"derived": {"group": ["echo"]}, "optional": ["group"], "ids": [], "seed": 0}
    assert declined_features(transform, train, valid, **judged) == {"echo"}


def test_few_frauds_decide_nothing():
    assert declined(150) == {"also helps", "noise", "telling id", "idle id"}
