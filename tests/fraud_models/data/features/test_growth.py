import numpy as np
import pyarrow as pa
import pytest

from fraud_models.config.schema import Data
from fraud_models.data.batch import Batch
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.features.growth import grown
from fraud_models.data.features.recode import Recoder

DATA, N_ROWS = Data(source="", label="label"), 2000


def raw(rng, *, later):
    return pa.record_batch(
        {
            "amount": rng.normal(size=N_ROWS).round(rng.integers(4)) * (1 + 3 * later),
            "zero": rng.integers(-5, 5, N_ROWS) * later,
            "new": pa.array(rng.normal(size=N_ROWS), mask=np.full(N_ROWS, not later)),
            "shop": rng.choice(list("abcdefgh"[: 4 + 4 * later]), N_ROWS),
            "new kind": pa.array(rng.choice(["x", "y"], N_ROWS), mask=np.full(N_ROWS, not later)),
        }
    )


def encoded(transform, rows):
    return Batch(*transform.apply(rows), np.zeros(len(rows)), np.ones(len(rows)))


@pytest.mark.parametrize("seed", range(10))
def test_growth_changes_no_stored_value_and_an_earlier_model_sees_what_it_would_have(seed):
    rng = np.random.default_rng(seed)
    early, late = raw(rng, later=False), raw(rng, later=True)
    first, _ = fit_transform(early, DATA, typed=True)
    later = grown(first, late, np.ones(N_ROWS, bool), DATA, typed=True)
    assert set(later.names) - set(first.names) == {"new", "new kind"}
    assert len(np.unique(encoded(later, late).numbers[:, 1])) == 10  # the column that was constant
    assert all(np.all(np.diff(each.scores) > 0) for each in later.numerical)
    np.testing.assert_array_equal(encoded(later, early).numbers[:, :2], encoded(first, early).numbers)
    np.testing.assert_array_equal(encoded(later, early).categories[:, :1], encoded(first, early).categories)
    np.testing.assert_array_equal(
        Recoder(later, first)(encoded(later, late)).matrix(), encoded(first, late).matrix()
    )
    assert grown(later, late, np.ones(N_ROWS, bool), DATA, typed=True) == later


def test_a_column_waits_for_the_labels_that_could_show_a_leak_in_it():
    rng = np.random.default_rng(0)
    first, _ = fit_transform(raw(rng, later=False), DATA, typed=True)
    assert grown(first, raw(rng, later=True), np.arange(N_ROWS) < 10, DATA, typed=True).names == first.names


def test_rows_are_recoded_for_a_transform_that_other_rows_fitted():
    rng = np.random.default_rng(3)
    rows, others = (
        pa.record_batch({"x": rng.lognormal(size=5000), "c": rng.choice(list("abc"), 5000)}) for _ in "ab"
    )
    stored, wanted = (fit_transform(each, DATA, typed=True)[0] for each in (rows, others))
    recoded, expected = Recoder(stored, wanted)(encoded(stored, rows)), encoded(wanted, rows)
    assert np.quantile(np.abs(recoded.numbers - expected.numbers), 0.99) < 0.02
    np.testing.assert_array_equal(recoded.categories, expected.categories)
