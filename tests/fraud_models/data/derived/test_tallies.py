"""Shares and fraud rates of wide columns, against their definition."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from fraud_models.data.derived.tallies import Ledger, Tallies, Tallying, wide_groups
from fraud_models.data.derived.usual import NO_STEPS, Usual, find_usual, is_counted, steps_of

TALLYING = Tallying([["a"], ["a", "b"]], 0.1)
N = 300


def rows(seed):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(-(2**63), 2**63 - 1, 12)[rng.integers(12, size=(N, 2))]
    time = rng.integers(50, size=N).astype(float)
    label, weight = rng.choice([0, 1, np.nan], N), rng.choice([1, 2.5, 20], N)
    return hashes, label, weight, rng.integers(-40, 40, N), time, time + rng.integers(9, size=N)


def by_definition(hashes, label, weight, row, counted, labelled):
    found = []
    for same in ((hashes == row)[:, 0], (hashes == row).all(axis=1)):
        known = same & labelled & ~np.isnan(label)
        found += [(same & counted).sum() / max(counted.sum(), 1)]
        found += [(weight[known] @ label[known] + 2 * 0.1) / (weight[known].sum() + 2)]
    return found


@pytest.mark.parametrize("seed", range(3))
def test_a_training_row_sees_other_folds_and_any_other_row_sees_all(seed):
    hashes, label, weight, entity, time, known_at = rows(seed)
    ledger = Ledger.of(TALLYING, hashes, label, weight, entity=entity, time=None, known_at=known_at)
    others = [entity % 10 != each % 10 for each in entity]
    expected = [by_definition(hashes, label, weight, hashes[i], others[i], others[i]) for i in range(N)]
    np.testing.assert_allclose(
        ledger.features(hashes, time=time, entity=entity, learned=np.ones(N, bool)), expected
    )

    later, every = np.concatenate([hashes[:50], rows(seed + 9)[0][:5]]), np.ones(N, bool)
    saved = Tallies.from_bytes(TALLYING, ledger.closed().to_bytes()).features(later)
    np.testing.assert_allclose(
        saved, [by_definition(hashes, label, weight, row, every, every) for row in later]
    )
    np.testing.assert_array_equal(
        ledger.features(later, time=time[:55], entity=entity[:55], learned=~every[:55]), saved
    )


@pytest.mark.parametrize("seed", range(3))
def test_with_a_time_a_row_sees_what_had_arrived(seed):
    hashes, label, weight, entity, time, known_at = rows(seed)
    ledger = Ledger.of(TALLYING, hashes, label, weight, entity=entity, time=time, known_at=known_at)
    expected = [
        by_definition(hashes, label, weight, hashes[i], time < time[i], known_at < time[i]) for i in range(N)
    ]
    np.testing.assert_allclose(
        ledger.features(hashes, time=time, entity=entity, learned=np.ones(N, bool)), expected
    )


def test_only_columns_beyond_the_vocabulary_that_repeat_are_tallied():
    found = wide_groups({"narrow": 50, "wide": 3000, "unique": 9990, "constant": 1, "other": 9}, 10_000)
    assert found == [["wide"], ["wide", "narrow"], ["wide", "other"]]
    assert Tallying(found, None).names[:2] == [
        "share of payments with this wide",
        "share of payments with this wide and narrow",
    ]
    assert wide_groups({"narrow": 1000}, 10_000) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_number_is_set_against_the_geometric_mean_of_its_category_s_earlier_rows(seed):
    hashes, label, weight, entity, time, known_at = rows(seed)
    rng = np.random.default_rng(seed)
    numbers = np.where(rng.random((N, 2)) < 0.1, np.nan, rng.lognormal(8, 2, (N, 2)))
    usual = [Usual("b", ["y", "x"], [["y", "x"]]), Usual("a", ["x"], [])]
    tallying = replace(TALLYING, usual=usual, units={"x": 0.01, "y": 0.01})
    cells = np.column_stack([hashes, steps_of(numbers, 0.01)])
    ledger = Ledger.of(tallying, cells, label, weight, entity=entity, time=time, known_at=known_at)

    def expected(i, seen):
        def over(category, number):
            others = pd.Series(np.log(numbers[seen & (hashes == hashes[i])[:, category], number]))
            return numbers[i, number] / np.exp(others.mean())

        return [over(1, 1), over(1, 0), over(1, 1) / over(1, 0), over(0, 0)]

    found = ledger.features(cells, time=time, entity=entity, learned=np.ones(N, bool))
    np.testing.assert_allclose(found[:, 4:], [expected(i, time < time[i]) for i in range(N)], rtol=2e-3)
    alone = Ledger.of(TALLYING, hashes, label, weight, entity=entity, time=time, known_at=known_at)
    np.testing.assert_array_equal(
        found[:, :4], alone.features(hashes, time=time, entity=entity, learned=label > 0)
    )
    saved = Tallies.from_bytes(Tallying.from_json(asdict(tallying)), ledger.closed().to_bytes())
    np.testing.assert_allclose(
        saved.features(cells)[:, 4:], [expected(i, time >= 0) for i in range(N)], rtol=2e-3
    )


def test_joined_tallies_leave_the_stored_cells_in_their_places():
    first = Tallying([["a"]], 0.1, usual=[Usual("a", ["y"], [])], units={"y": 1})
    second = Tallying([["b"]], 0.2, usual=[Usual("a", ["x", "y"], [["x", "y"]])], units={"x": 2, "y": 3})
    both = first.joined(second)
    assert set(both.names) == {*first.names, *second.names}
    assert dict(zip(both.columns, both.stored_columns, strict=True)) == {
        "a": "_category_0",
        "y": "_category_1",
        "b": "_category_2",
        "x": "_category_3",
    }
    assert (both.units, both.fraud_rate) == ({"x": 2, "y": 1}, 0.1)
    assert both.joined(first) == both.joined(second) == both


def test_only_numbers_that_a_category_partly_explains_are_set_against_it():
    rng = np.random.default_rng(0)
    product, noise = rng.integers(300, size=(2, 3000))
    level, quantity = rng.lognormal(0, 2, (2, 300))[:, product]
    quantity = quantity * rng.lognormal(size=3000)
    numbers = {
        "price": level * quantity * rng.lognormal(0, 0.1, 3000),
        "quantity": quantity,
        "tariff": level,
        "unrelated": rng.normal(size=3000),
        "flag": product % 2.0,
        "empty": np.full(3000, np.nan),
    }
    usual, units = find_usual(
        {"product": product, "noise": noise, "few": product % 5, "id": np.arange(3000)}, numbers
    )
    assert usual == [Usual("product", ["price", "quantity"], [["price", "quantity"]])]
    assert set(units) == {"price", "quantity"}
    assert usual[0].names[2] == "price per quantity, over the usual for this product"


def test_steps_keep_the_order_of_refunds_zeros_and_absurd_numbers():
    steps = steps_of(np.array([np.nan, -np.inf, -5, 0, 0.1, 5, 1e9, 1e300]), 0.5)
    assert steps[0] == NO_STEPS
    assert np.flatnonzero(~is_counted(steps)).tolist() == [0, 3]
    assert (np.diff(steps) > 0).all()
