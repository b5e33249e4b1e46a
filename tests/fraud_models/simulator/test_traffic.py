import tracemalloc
from functools import cache

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from fraud_models.errors import InputError
from fraud_models.simulator.traffic import Traffic, simulate

ROLES = {
    "txn": pa.string(),
    "ts": pa.timestamp("us", "UTC"),
    "customer": pa.string(),
    "is_fraud": pa.int8(),
    "in_cg": pa.bool_(),
    "was_blocked": pa.bool_(),
    "incumbent_score": pa.float64(),
    "true_fraud": pa.int8(),
}
LIGHTGBM = {"objective": "binary", "num_leaves": 15, "lambda_l2": 5, "num_threads": 1, "verbosity": -1}


def table(n_rows, **settings):
    return pa.Table.from_batches(simulate(Traffic(n_rows, **settings)))


@cache
def frame(n_rows=80_000, **settings):
    return table(n_rows, **settings).to_pandas()


def features(rows):
    columns = rows.drop(columns=list(ROLES))
    return columns.astype(dict.fromkeys(columns.select_dtypes(object), "category"))


def fit(columns, target, n_trees=60):
    return lgb.train(LIGHTGBM, lgb.Dataset(columns, target), n_trees)


@pytest.mark.parametrize("n_features", [1, 2, 20, 21, 150])
def test_the_smallest_table_has_the_roles_and_exactly_the_features_asked_for(n_features):
    rows = table(100, n_features=n_features)
    assert list(zip(rows.column_names, rows.schema.types, strict=True))[:8] == list(ROLES.items())
    assert rows.shape == (100, 8 + n_features)
    assert rows.column_names[8:10] == ["amount", "channel"][:n_features]


def test_ids_are_unique_and_time_rises_across_batches():
    rows = frame()
    assert rows["txn"].is_unique
    assert rows["ts"].is_monotonic_increasing
    assert list(rows["ts"].dt.date.unique()) == list(pd.date_range("2024-01-01", periods=90).date)


def test_a_label_is_true_and_missing_only_where_blocked_outside_the_control_group():
    rows = frame()
    assert rows["is_fraud"].isna().equals(rows["was_blocked"] & ~rows["in_cg"])
    assert rows["is_fraud"].fillna(rows["true_fraud"]).eq(rows["true_fraud"]).all()
    assert rows.groupby("was_blocked")["in_cg"].mean().tolist() == pytest.approx([0.05, 0.05], abs=0.015)
    assert rows["is_fraud"].mean() < 0.7 * rows["true_fraud"].mean()


@pytest.mark.parametrize("seed", range(8))
def test_a_small_table_has_the_rates_asked_for(seed):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.choice([100, 999, 32_769]))
    rates = {
        "fraud_rate": rng.choice([0.002, 0.05, 0.5]),
        "block_rate": rng.choice([0, 0.02, 0.6]),
        "cg_rate": rng.choice([0, 0.05, 1]),
    }
    rows = frame(n_rows, n_features=12, n_days=int(rng.choice([1, 400])), drift=10 * (seed % 2), **rates)
    counts = rows[["true_fraud", "was_blocked", "in_cg"]].sum().tolist()
    n_frauds, n_blocked, n_cg = (round(rate * n_rows) for rate in rates.values())
    # Rows that tie at the threshold are all allowed.
    assert counts == [n_frauds, pytest.approx(n_blocked, rel=0.001), n_cg]


def test_a_table_larger_than_its_pilot_has_about_the_block_rate_asked_for():
    assert frame(250_000, n_features=4, block_rate=0.05)["was_blocked"].mean() == pytest.approx(
        0.05, rel=0.05
    )


def test_the_seed_decides_the_table_and_more_features_only_add_columns():
    narrow = table(500, n_features=12)
    assert table(500, n_features=60).select(narrow.column_names).equals(narrow)
    assert not table(500, n_features=12, seed=1)["amount"].equals(narrow["amount"])


def test_memory_does_not_follow_the_number_of_rows():
    def peak(n_rows):
        tracemalloc.start()
        try:
            next(simulate(Traffic(n_rows, n_features=3, block_rate=0.1)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_000_000_000) < 1.2 * peak(200_000)


def test_the_features_are_as_untidy_as_real_ones():
    rows = frame()
    merchants = rows["merchant"].value_counts()
    assert merchants.iloc[0] > 1000 < (merchants < 5).sum()
    assert rows["txn_count_24h"].max() > 50 * rows["txn_count_24h"].median()
    assert 0.85 < (rows["refunded_90d"] == 0).mean() < 0.99
    assert rows["txn_count_24h"].corr(rows["txn_count_7d"]) > 0.5
    assert roc_auc_score(rows["true_fraud"], rows["vendor_signal_1"].fillna(0)) == pytest.approx(
        0.5, abs=0.04
    )
    online = rows[rows["channel"].isin(["web", "app"])]
    assert online.loc[online["ip_risk"].isna(), "true_fraud"].mean() > 3 * online["true_fraud"].mean()


def test_fraud_clusters_in_customers():
    frauds = frame().query("true_fraud == 1")
    assert frauds["customer"].nunique() < 0.7 * len(frauds)


def test_fraud_can_be_learnt_but_not_perfectly():
    rows = frame()
    columns, label = features(rows), rows["true_fraud"]
    score = fit(columns[:56_000], label[:56_000]).predict(columns[56_000:], num_threads=1)
    ap = average_precision_score(label[56_000:], score)
    assert 0.4 < ap < 0.7
    assert 0.2 < average_precision_score(label[56_000:], rows["incumbent_score"][56_000:]) < ap


@pytest.mark.parametrize(("drift", "low", "high"), [(0, 0.48, 0.52), (3, 0.52, 0.8)])
def test_early_and_late_rows_can_be_told_apart_only_with_drift(drift, low, high):
    rows = frame(30_000, n_features=12, drift=drift, n_days=84)
    columns, late = features(rows), rows.index >= 15_000
    score = fit(columns[::2], late[::2], 20).predict(columns[1::2], num_threads=1)
    # Chance alone gives 0.5, with a standard error of 0.005.
    assert low < roc_auc_score(late[1::2], score) < high


def test_without_a_hidden_signal_equal_features_get_equal_decisions():
    by_amount = frame(20_000, n_features=1).groupby("amount")
    assert by_amount.size().max() > 5
    assert by_amount[["incumbent_score", "was_blocked"]].nunique().eq(1).all(axis=None)


def test_a_hidden_signal_adds_the_noisy_label_to_the_score_and_changes_no_feature():
    plain, informed = frame(), frame(hidden_signal=1.5)
    noise = (informed["incumbent_score"] - plain["incumbent_score"]) / 1.5 - plain["true_fraud"]
    np.testing.assert_allclose(
        noise.groupby(plain["true_fraud"]).agg(["mean", "std"]), [[0, 1]] * 2, atol=0.1
    )
    assert features(informed).equals(features(plain))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_rows", 99),
        ("n_rows", 1000.5),
        ("n_features", 0),
        ("n_days", 0),
        ("n_days", 10**6),
        ("fraud_rate", 0),
        ("fraud_rate", np.nan),
        ("block_rate", 1),
        ("cg_rate", 5),
        ("drift", -1),
        ("hidden_signal", np.inf),
        ("seed", -1),
    ],
)
def test_a_bad_setting_is_refused_with_its_rule_and_value(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*, got {value}"):
        Traffic(**{"n_rows": 1000, name: value})
