"""Each finding that stops a run, beside the honest data that is most like it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models.config.schema import Config, Data
from fraud_models.data.checks.heavy_rows import Heaviest, check_heavy_rows
from fraud_models.data.checks.labelling import check_cg_decisions, check_cg_labels, check_outcomes
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.selection.weights import Tally
from spark_jobs.events import raw_column
from spark_jobs.fit import Sample
from tests.support import simulated

N = 6000
DATA = Data(source="t", label="y", control_group="cg", blocked="stop")


def stops(features, label, in_cg, blocked, **keys):
    """The messages of the sample's checks that stop. `blocked` is None where the decision was not logged."""
    data = Data(source="t", label="y", blocked=None if blocked is None else "stop", **keys)
    raw = pa.RecordBatch.from_pandas(pd.DataFrame(features), preserve_index=False)
    label = pa.array(label, from_pandas=True).cast(pa.int32())
    roles = {
        "_key": np.arange(len(raw)),
        "label": label,
        "_table": np.select(
            [label.is_null().to_numpy(False), np.asarray(in_cg)], ["unlabelled", "cg"], "no_cg"
        ),
        "_blocked": np.zeros(len(raw), bool) if blocked is None else np.asarray(blocked),
    }
    rows = pa.record_batch(roles | {raw_column(i): column for i, column in enumerate(raw.columns)})
    sample = Sample(rows, raw.schema.names, *fit_transform(raw, data, typed=True))
    return " ".join(each.message for each in sample.findings(Config(workdir="w", data=data)) if each.stops)


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("cg_rate", [0, 0.05, 0.7])
def test_late_columns_are_named_however_they_are_filled_and_honest_ones_are_not(logged, cg_rate):
    rng = np.random.default_rng(0)
    score, noise, draw = rng.normal(size=N), rng.exponential(size=N), rng.random(N)
    blocked, in_cg = score > 1.6, rng.random(N) < cg_rate
    paid, word = in_cg | ~blocked, rng.choice(["a", "b", "c"], N)
    label = np.where(paid, rng.random(N) < 0.03 + 0.3 * blocked, np.nan)
    late = {
        "empty_if_blocked": np.where(blocked, np.nan, noise),
        "empty_unless_paid": np.where(paid, noise, np.nan),
        "filled_for_half": np.where(paid & (draw < 0.5), noise, np.nan),
        "zero_unless_paid": np.where(paid & (draw < 0.8), noise, 0),
        "filled_if_blocked": np.where(blocked, noise, np.nan),
        "not_applicable": np.where(paid, word, "n/a"),
        "status": np.where(paid & (draw < 0.95), "settled", "void"),
        "reason": np.where(blocked, word, "none given"),
        "shipped": paid & (draw < 0.9),
    }
    honest = {
        "score": score,
        "rounded_score": (100 * score).round(),
        "online_only": np.where(blocked | (draw < 0.5), noise, np.nan),
        "channel": np.where(blocked | (draw < 0.4), "web", "shop"),
        "raised_flag": blocked | (draw < 0.05),
        "mostly_empty": np.where(draw < 0.01, noise, np.nan),
        "merchant": rng.integers(0, 800, N).astype(str),
    }
    arguments = (late | honest, label, in_cg, blocked if logged else None)
    assert [name for name in late | honest if repr(name) in stops(*arguments)] == list(late)
    assert not stops(*arguments, known_in_advance=list(late))


@pytest.mark.parametrize("seed", range(6))
def test_simulated_traffic_never_stops(seed):
    rng = np.random.default_rng(seed)
    rows = simulated(
        n_rows=int(rng.choice([2000, 15_000])),
        n_features=int(rng.choice([4, 6, 10, 25])),
        fraud_rate=rng.choice([0.01, 0.08]),
        block_rate=rng.choice([0.005, 0.03, 0.25]),
        cg_rate=rng.choice([0, 0.05, 0.4]),
        seed=seed,
    ).to_pandas()
    for blocked in (rows.was_blocked, None):
        assert not stops(rows.loc[:, "amount":], rows.is_fraud, rows.in_cg, blocked)


def test_a_control_group_stops_above_the_stated_share_of_missing_labels_in_any_split():
    def outcome(n_missing, data=DATA):
        finding = check_cg_labels({"2024-03-01": (5000, 0), "2024-03-02": (1000, n_missing)}, data)
        return finding.passed, finding.stops

    assert [outcome(n) for n in (0, 20, 100, 101)] == [(True, False)] * 2 + [(False, False), (False, True)]
    assert "data.max_unlabelled_cg: 0.34." in check_cg_labels({"train": (3, 1)}, DATA).message
    assert outcome(333, DATA.model_copy(update={"max_unlabelled_cg": 0.34})) == (False, False)


def test_a_control_group_that_favours_or_avoids_blocked_rows_stops():
    def stopped(allowed_cg, blocked_cg, n_blocked=1000):
        return check_cg_decisions(Tally(50_000, allowed_cg), Tally(n_blocked, blocked_cg), DATA).stops

    assert [stopped(2500, 0), stopped(0, 50), stopped(2500, 300)] == [True] * 3
    assert [stopped(2500, 40), stopped(2500, 0, n_blocked=60), stopped(2500, 0, n_blocked=0)] == [False] * 3


def test_a_few_reversed_chargebacks_do_not_make_a_table_of_all_outcomes():
    assert check_outcomes(n_frauds=300, n_genuine=20, n_allowed=10_000).stops
    assert check_outcomes(n_frauds=300, n_genuine=900, n_allowed=10_000).passed
    assert check_outcomes(n_frauds=6000, n_genuine=4000, n_allowed=10_000).passed


def heavy_rows(weight, label, tally):
    rows = pa.record_batch({"split": ["2024-03-01"] * len(label), "label": label, "id": range(len(label))})
    parts = [slice(0, 100), slice(100, None)]
    found = [row for part in parts for row in Heaviest.among(rows[part], weight[part])]
    return check_heavy_rows(found, {"2024-03-01": tally}, "p")


def test_a_weight_stops_only_if_it_dominates_and_is_far_above_the_control_groups():
    label, weight = (np.arange(N) % 100 == 0).astype(int), np.ones(N)
    weight[300] = 500
    assert "row '300' in 2024-03-01 has 0.002" in heavy_rows(weight, label, Tally(N, N // 10)).message
    assert heavy_rows(weight, label, Tally(N, N // 500)).passed
    assert heavy_rows(np.roll(weight, 1), label, Tally(N, N // 10)).passed  # one of many genuine rows
    weight[::100] = 1e6
    assert heavy_rows(weight, label, Tally(N, N // 10)).stops


@pytest.mark.parametrize("seed", range(20))
def test_uneven_exploration_never_stops(seed):
    rng = np.random.default_rng(seed)
    rate = rng.choice([0.005, 0.05, 0.3])
    blocked, chance = rng.random(N) < 0.05, rate * rng.uniform(0.1, 1.9, N)
    in_cg = rng.random(N) < chance
    labelled = in_cg | ~blocked
    label = (rng.random(N) < 0.005 + 0.4 * blocked).astype(int)
    weight = np.where(blocked, 1 / chance, 1)
    assert heavy_rows(weight[labelled], label[labelled], Tally(N, in_cg.sum())).passed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "label_delay above zero"),
        ({"label_delay": "9d", "control_group": "cg"}, "needs data.blocked"),
        ({"label_delay": "9d", "blocked": "d", "blocked_values": "X", "allowed_values": "x"}, "in both"),
    ],
)
def test_settings_that_would_turn_unknown_rows_genuine_are_refused(keys, message):
    outcomes = {"source": "o", "known_at": "at", "unlisted": "genuine"}
    with pytest.raises(ValueError, match=message):
        Data(source="t", id="n", time="ts", outcomes=outcomes, **keys)


def test_inspecting_only_some_of_many_products_is_no_hindsight():
    rng = np.random.default_rng(0)
    product = rng.integers(0, 300, 5 * N)
    label = np.where((product < 100) & (rng.random(5 * N) < 0.15), rng.random(5 * N) < 0.1, np.nan)
    assert not stops({"product": product.astype(str)}, label, np.zeros(5 * N, bool), None)
