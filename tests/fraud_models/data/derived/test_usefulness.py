import numpy as np
import pandas as pd
import pyarrow as pa

from fraud_models.config.schema import Data
from fraud_models.data.batch import Batch
from fraud_models.data.derived.usefulness import declined_features
from fraud_models.data.features.fit import fit_transform
from tests.support import configure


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


def test_on_customs_the_rates_of_wide_columns_go_since_they_drown_the_fine_detail(
    build, public_data, tmp_path
):
    """Shallow fits prefer them, 0.70 to 0.39, but the tuned model reaches about 0.8 without them."""
    rows = pd.read_parquet(public_data / "customs_declarations.parquet").drop(columns="Critical Fraud")
    rows.sort_values("Date")[:43_200].to_parquet(tmp_path / "traffic.parquet", index=False)
    data = {
        "label": "Fraud",
        "id": "Declaration ID",
        "time": "Date",
        "label_delay": "1d",
        "categorical": ["HS6 Code"],
    }
    derivation = build(configure(tmp_path, data)).derivation
    assert "shares and rates by pairs of columns" in derivation.declined_groups


def test_few_frauds_decide_nothing():
    assert declined(150) == {"also helps", "noise", "telling id", "idle id"}
