"""Numbers against the usual for their category, and exact values, from a log through a run, scoring and updates."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fraud_models import load_bundle
from fraud_models.data.batch import Batch
from fraud_models.data.derived import usual
from fraud_models.data.tables.rows import Rows, batches, read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.storage.layout import DAILY
from tests.daily_support import day, pipeline
from tests.history_support import assert_close
from tests.support import tabfraud

UNIT_PRICE = "price per quantity, over the usual for this product"
N = 15_000


def log():
    """30 days of sales. A fraud either understates the price, or has one of a few fees. New products come on day 25."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 30, N))
    product = rng.integers(400, size=N)
    product = np.where((days > 24) & (product < 100), 400 + product % 20, product)
    worth, lot = rng.lognormal(3, 2, (2, 420))[:, product]
    fee, understated = rng.integers(1500, size=N), rng.random(N) < 0.05
    of_a_ring = (rng.random(1500) < 0.05)[fee] & (rng.random(N) < 0.9)
    quantity = lot * rng.lognormal(0, 0.7, N)
    price = worth * quantity * rng.lognormal(0, 0.2, N) * np.where(understated, 0.3, 1)
    fraud, in_cg = understated | of_a_ring, rng.random(N) < 0.3
    blocked = rng.random(N) < np.where(fraud, 0.3, 0.03)
    return pd.DataFrame(
        {
            "txn": range(N),
            "ts": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days * 86400 // 1, "s"),
            "product": [f"product-{n}" for n in product],
            "quantity": np.where(rng.random(N) < 0.02, np.nan, quantity),
            "price": price,
            "fee": fee / 100,
            "is_fraud": np.where(blocked & ~in_cg, np.nan, fraud),
            "in_cg": in_cg,
            "was_blocked": blocked,
            "understated": understated,
            "of_a_ring": of_a_ring,
        }
    )


ROWS = log()
DAYS, IS_NEW = ROWS.ts.dt.day, ROWS["product"].str[8:].astype(int) >= 400
LATER = ROWS[(DAYS >= 25) & ~IS_NEW]


def opened(spark, folder, rows=None, skip=(), **settings):
    data = {"exclude": ["understated", "of_a_ring"], "entity": None}
    return pipeline(spark, folder, rows, data, settings, skip=list(skip))


def auc(bundle, rows, kind):
    rows = rows[rows[kind] | ~(rows.understated | rows.of_a_ring)]
    return roc_auc_score(rows[kind], bundle.score(rows))


@pytest.fixture(scope="module")
def ran(spark, tmp_path_factory):
    opened(spark, folder := tmp_path_factory.mktemp("ran"), ROWS[DAYS < 25]).run()
    return folder


def test_trees_find_both_kinds_of_fraud_and_name_their_reasons(ran):
    bundle = load_bundle(ran / "run/model")
    assert bundle.columns == ["quantity", "price", "fee", "product"]
    assert min(auc(bundle, LATER, kind) for kind in ("understated", "of_a_ring")) > 0.95
    for kind, reason in (("understated", UNIT_PRICE), ("of_a_ring", "fee")):
        assert (bundle.decide(LATER[LATER[kind]], reasons=True).reason_1 == reason).mean() > 0.8
    assert [file.name for file in (ran / "run/model").glob("*.npz")] == ["values.npz"]
    assert not bundle.drift(LATER).flags


def test_a_frame_a_row_and_a_saved_file_get_the_same_scores(ran, tmp_path):
    bundle, rows = load_bundle(ran / "run/model"), ROWS[DAYS >= 25][:300].copy()
    rows.iloc[:4, rows.columns.get_loc("price")] = [np.nan, 0, -5, np.inf]
    expected = bundle.score(rows)
    assert_close([bundle.score(row) for row in rows.to_dict("records")], expected)
    rows.to_csv(tmp_path / "rows.csv", index=False, sep=";")
    assert (
        tabfraud("score", str(ran / "run/model"), "rows.csv", "-o", "out.csv", cwd=tmp_path).returncode == 0
    )
    assert_close(pd.read_csv(tmp_path / "out.csv").score, expected)


def test_updates_from_new_days_alone_learn_what_is_usual_for_new_products(spark, ran, tmp_path):
    own, last = shutil.copytree(ran, tmp_path / "copy"), ROWS[DAYS >= 29]
    assert auc(load_bundle(own / "run/model"), last[IS_NEW[last.index]], "understated") < 0.8
    opened(spark, own).update(day(25), force=False)
    (daily := opened(spark, own, ROWS[DAYS.between(23, 28)])).update(day(29), force=False)
    bundle = load_bundle(own / "run/model")
    assert bundle.manifest["lineage"]["day"] == str(day(29))
    assert auc(bundle, last[IS_NEW[last.index]], "understated") > 0.95
    assert auc(bundle, last, "of_a_ring") > 0.95

    tables, rows = Tables.open(daily.config, DAILY), Rows("all", str(day(28)))
    raw = ROWS.iloc[np.array(read_columns(tables, rows, ["id"])["id"].to_pylist(), int)]
    level = np.exp(np.log(ROWS[DAYS < 28].price).groupby(ROWS["product"]).mean())
    place = tables.transform.names.index("price, over the usual for this product")
    stored = Batch.concatenate(list(batches(tables, rows))).numbers[:, place]
    expected = tables.transform.numerical[place].apply((raw.price / raw["product"].map(level)).to_numpy())
    assert np.quantile(np.abs(stored - expected), 0.95) < 0.01


@pytest.mark.parametrize("quantity", ["increasing", "decreasing"])
def test_a_constrained_number_moves_the_score_one_way_only(spark, ran, tmp_path, quantity):
    """A higher price and a higher quantity move the unit price apart, so it cannot follow both down."""
    own, directions = shutil.copytree(ran, tmp_path / "copy"), {"price": "decreasing", "quantity": quantity}
    opened(spark, own, monotone=directions | {"fee": "increasing"}).run()
    bundle = load_bundle(own / "run/model")
    scores, sign = bundle.score(LATER), 1 if quantity == "increasing" else -1
    assert (bundle.score(LATER.assign(price=LATER.price * 2)) <= scores).all()
    assert (sign * (bundle.score(LATER.assign(quantity=LATER.quantity * 2)) - scores) >= 0).all()
    assert (bundle.score(LATER.assign(fee=(LATER.fee + 0.01).round(2))) >= scores).all()
    assert (auc(bundle, LATER, "understated") > 0.95) == (quantity == "increasing")


def test_updates_take_up_what_a_later_run_derives_and_leave_a_skipped_day_out(spark, tmp_path, monkeypatch):
    """The first two runs may derive nothing, and one number. The third one's source no longer has the first days."""

    def run_and_update(n_numbers, rows, number):
        monkeypatch.setattr(usual, "MAX_NUMBERS", n_numbers)
        (both := opened(spark, tmp_path, rows)).run()
        both.update(day(number), force=False)
        return load_bundle(tmp_path / "run/model")

    assert run_and_update(0, ROWS[DAYS < 19], 19).deriving.tallies is None
    assert UNIT_PRICE not in run_and_update(1, ROWS[DAYS.between(3, 20)], 21).transform.names
    garbled = ROWS.assign(price=ROWS.price.where(DAYS != 24, 1e12))
    bundle = run_and_update(2, ROWS[DAYS.between(5, 22)], 23)
    assert auc(bundle, LATER, "understated") > 0.95
    opened(spark, tmp_path, garbled[DAYS.between(20, 25)], skip=[str(day(24))]).update(day(26), force=False)
    assert auc(load_bundle(tmp_path / "run/model"), LATER, "understated") > 0.95


def test_with_no_days_to_tune_on_an_update_trains_on_soft_labels_all_the_same(spark, tmp_path):
    rows = ROWS[(DAYS < 15) & ((DAYS < 9) | (ROWS.is_fraud != 1))]
    opened(spark, tmp_path, rows).update(day(15), force=True)
    assert load_bundle(tmp_path / "run/model").manifest["lineage"]["recipe"]["settings"] is None
