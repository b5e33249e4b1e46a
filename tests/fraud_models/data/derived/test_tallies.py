"""Shares and fraud rates of wide columns, against their definition."""

import numpy as np
import pytest

from fraud_models.data.derived.tallies import Ledger, Tallies, Tallying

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
    found = Tallying.of({"narrow": 50, "wide": 3000, "unique": 9990, "constant": 1, "other": 9}, 10_000, None)
    assert found.groups == [["wide"], ["wide", "narrow"], ["wide", "other"]]
    assert found.names[:2] == [
        "share of payments with this wide",
        "share of payments with this wide and narrow",
    ]
    assert Tallying.of({"narrow": 1000}, 10_000, 0.1) is None
