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
        "turns": rng.normal(size=n_rows) + 2 * fraud * (-1 if turned else 1),
        "telling id": np.where(fraud & (rng.random(n_rows) < 0.5), "x", rng.choice(list("abc"), n_rows)),
        "idle id": rng.integers(40, size=n_rows).astype(str),
    }
    return pa.record_batch(columns), fraud.astype(np.float32)


def declined(n_rows):
    periods = period(0, False, n_rows), period(1, True, n_rows)
    transform, _ = fit_transform(periods[0][0], Data(source="", label="y"), typed=True)
    train, valid = (Batch(*transform.apply(raw), label, np.ones(len(label))) for raw, label in periods)
    groups = {"first": ["helps"], "second": ["turns"]}
    return declined_features(transform, train, valid, derived=groups, ids=["telling id", "idle id"], seed=0)


def test_what_hurts_later_rows_goes_and_an_id_stays_only_if_it_helps():
    assert declined(3000) == {"turns", "idle id"}


def test_a_rough_guide_that_drowns_a_signal_in_fine_detail_goes():
    rng = np.random.default_rng(0)
    price = rng.integers(400, size=8000)
    fraud = (rng.random(400) < 0.25)[price].astype(np.float32)
    guides = {f"guide {n}": rng.normal(size=8000) + 0.4 * fraud for n in range(8)}
    raw = pa.record_batch({"price": price, **guides})
    transform, _ = fit_transform(raw, Data(source="", label="y"), typed=True)
    rows = Batch(*transform.apply(raw), fraud, np.ones(8000))
    found = declined_features(
        transform, rows[:6000], rows[6000:], derived={"guides": list(guides)}, ids=[], seed=0
    )
    assert found == set(guides)


def test_few_frauds_decide_nothing():
    assert declined(150) == {"telling id", "idle id"}
