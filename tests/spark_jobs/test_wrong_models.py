"""What would make a model wrong stops the job before it writes, and labels are read as teams keep them."""

import numpy as np
import pandas as pd
import pytest

from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from tests import daily_support
from tests.support import QUICK, ROLES, configure, stored_rows


@pytest.fixture
def rows(traffic):
    return traffic.to_pandas()[::2].reset_index(drop=True)


def with_faults(rows, heavy):
    """Two late columns, a leak, a Control Group that lost genuine labels, and the heavy row."""
    rng, paid = np.random.default_rng(0), rows.in_cg | ~rows.was_blocked
    lost = (rows.is_fraud == 0) & (rng.random(len(rows)) < 0.4)
    return rows.assign(
        capture_ms=np.where(rows.was_blocked, 0, rng.exponential(size=len(rows))),
        courier=np.where(paid, rng.choice(["van", "bike"], len(rows)), None),
        written_off=rows.true_fraud * rows.amount,
        is_fraud=rows.is_fraud.mask(lost),
        p=np.select([rows.index == heavy, rows.was_blocked], [1e-5, 0.3], 1.0),
    )


def test_every_fault_is_named_at_once_and_its_key_settles_it(build, rows, tmp_path):
    heavy = rows.index[rows.is_fraud == 1][-1]
    with_faults(rows, heavy).to_parquet(tmp_path / "traffic.parquet")
    data = ROLES | {"label_probability": "p", "exclude": ["true_fraud"]}
    keys = {
        "exclude": ["true_fraud", "written_off", "courier"],
        "known_in_advance": ["capture_ms"],
        "max_unlabelled_cg": 0.5,
        "max_weight": 4,
    }
    settled = configure(tmp_path, data | keys, split=QUICK["split"])
    manifest, stored = build(settled).manifest, stored_rows(settled)
    assert stored.weight.nlargest(2).tolist() == pytest.approx([4, 1 / 0.3])

    unsettled = configure(tmp_path, data, split=QUICK["split"])
    with pytest.raises(InputError) as stop:
        build(unsettled)
    _, leak, late, labels, weight = str(stop.value).split("\n- ")
    assert '["written_off"] to data.exclude' in leak
    assert '["capture_ms", "courier"] to data.exclude' in late
    assert "data.max_unlabelled_cg: 0." in labels
    assert f"row {rows.txn[heavy]!r} in the test split" in weight
    with pytest.raises(InputError, match="other settings"):
        Tables.open(unsettled)
    assert Tables.open(settled).manifest == manifest
    pd.testing.assert_frame_equal(stored_rows(settled), stored)


def test_a_backtest_stops_for_its_first_days_and_for_a_later_days_weight(spark, tmp_path):
    rows = daily_support.traffic()
    heavy = rows.index[(rows.is_fraud == 1) & (rows.ts.dt.day == 14)][0]
    daily = daily_support.pipeline(spark, tmp_path, with_faults(rows, heavy), {"label_probability": "p"})
    with pytest.raises(
        InputError, match=rf"(?s)written_off.*courier.*max_unlabelled_cg.*{rows.txn[heavy]}' in 2024-01-14"
    ):
        daily.backtest()
    assert not list(tmp_path.rglob("manifest.json"))


def test_chargebacks_alone_and_decisions_in_words(build, rows, tmp_path):
    words = np.where(rows.was_blocked, np.resize(["Refused", "held"], len(rows)), "ok")
    rows.drop(columns=["is_fraud", "true_fraud"]).assign(was_blocked=words).to_parquet(
        tmp_path / "traffic.parquet"
    )
    frauds = rows[rows.true_fraud == 1]
    pd.DataFrame({"txn": frauds.txn, "at": frauds.ts + pd.Timedelta(days=2)}).to_parquet(
        tmp_path / "o.parquet"
    )
    outcomes = {"source": "o.parquet", "known_at": "at"}
    data = ROLES | {"blocked_values": ["refused", "held"], "allowed_values": "ok", "label_delay": "5d"}
    with pytest.raises(InputError, match=r"data\.outcomes\.unlisted: genuine.*remove data\.label"):
        build(configure(tmp_path, data | {"outcomes": outcomes}))

    config = configure(tmp_path, data | {"label": "", "outcomes": outcomes | {"unlisted": "genuine"}})
    build(config)
    stored, mature = stored_rows(config).loc[rows.txn], rows.ts <= rows.ts.max() - pd.Timedelta(days=5)
    np.testing.assert_array_equal(stored._blocked, rows.was_blocked)
    np.testing.assert_array_equal(stored.label, rows.is_fraud.where(mature))

    pd.read_parquet(tmp_path / "o.parquet").assign(is_fraud=1).to_parquet(tmp_path / "o.parquet")
    with pytest.raises(InputError, match=r"No row is known to be genuine.*unlisted: genuine"):
        build(configure(tmp_path, data | {"outcomes": outcomes}))
