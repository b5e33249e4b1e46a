"""The transform's fast paths, against np.interp and against each other."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from fraud_models.data.features import curves
from fraud_models.data.features.fit import fit_quantiles
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.transform import (
    Categorical,
    FeatureTransform,
    Numerical,
    as_column,
    as_float32,
)

DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-45, 38, n),
    "a tight cluster and a far zero": lambda rng, n: (1e6 + rng.normal(0, 50, n)) * (rng.random(n) < 0.9),
    "counts with both zeros": lambda rng, n: rng.poisson(2, n) * rng.choice([-1.0, 1.0], n),
    "constant": lambda rng, n: np.full(n, -3.0),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", DRAWS)
def test_columns_and_rows_interpolate_as_numpy_does(monkeypatch, name, compiled):
    monkeypatch.setattr(curves, "numba_is_loaded", lambda: compiled)
    rng = np.random.default_rng(0)
    feature = Numerical("x", "x", *fit_quantiles(DRAWS[name](rng, 5000)))
    knots = np.float32(feature.knots)
    neighbours = [np.nextafter(knots, np.float32(end)) for end in (-np.inf, np.inf)]
    odd = [np.nan, -np.nan, np.inf, -np.inf, 1e300, 0.0, -0.0]
    values = np.concatenate(
        [odd, rng.permutation(np.concatenate([knots, *neighbours])), DRAWS[name](rng, 20_000)]
    )
    expected = np.where(
        np.isnan(values), np.nan, np.interp(as_float32(values), feature.knots, feature.scores)
    )
    whole = feature.apply(values)
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    for n_rows in (0, 1, 50):
        np.testing.assert_array_equal(feature.apply(values[:n_rows]), whole[:n_rows])
    transform = FeatureTransform([feature] * 3, [], Notation())
    by_row = np.concatenate([transform.apply_row({"x": value})[0] for value in values[:1500]])
    np.testing.assert_array_equal(by_row, np.tile(whole[:1500, None], 3), strict=True)
    for n_rows in (0, 1, 300, len(values)):
        numbers, _ = transform.apply(pa.record_batch({"x": values[:n_rows]}))
        np.testing.assert_array_equal(numbers, np.tile(whole[:n_rows, None], 3), strict=True)


def test_a_row_spells_categories_as_a_table_does():
    transform = FeatureTransform([], [Categorical("c", "c", ["a", "7", "1", "0.5", "9"])], Notation(("9",)))
    values = ["a", " a", "A", 7, 7.0, "7.0", True, "Yes", False, 0.5, 9, "9.0", None, "n/a", np.nan]
    by_row = [transform.apply_row({"c": value})[1].item() for value in values]
    assert by_row == [2, 2, 1, 3, 3, 3, 4, 4, 1, 5, 0, 6, 0, 0, 0]
    assert by_row == [transform.apply(pa.record_batch({"c": [value]}))[1].item() for value in values]


@pytest.mark.parametrize("missing", [(), ("10", "Unknown ", "1.0")])
def test_names_that_are_looked_up_get_the_codes_of_those_that_are_parsed(missing):
    notation = Notation(missing)
    texts = ["".join(signs) for n in range(5) for signs in product("01.- a\n\xa0", repeat=n)]
    texts += [
        "YES",
        "no",
        "True",
        "unKnown",
        "None",
        "none",
        "NA",
        "na",
        "1.#IND",
        "\\N",
        "\u212a",
        "1e1",
        None,
    ]
    names = notation.categories(pa.array(texts))
    plain = {
        text: name
        for text, name in zip(texts, names.to_pylist(), strict=True)
        if notation.is_plain(text or "")
    }
    assert len(plain) > 100
    assert list(plain) == list(plain.values())

    feature = Categorical("c", "c", names.drop_null().unique().to_pylist()[::2])
    transform = FeatureTransform([], [feature], notation)
    for column in (pa.array(texts), pa.array([*range(-3, 12), None]), pa.array([True, None, False])):
        expected = feature.apply(notation.categories(column)).tolist()
        for size in (500, len(column)):
            parts = [pa.record_batch({"c": column[i : i + size]}) for i in range(0, len(column), size)]
            assert [code for part in parts for code in transform.apply(part)[1][:, 0]] == expected
        assert [transform.apply_row({"c": value})[1].item() for value in column.to_pylist()[::7]] == expected[
            ::7
        ]


def test_a_row_reads_numbers_as_a_table_does():
    numerical = [Numerical(name, name, [0.0, 1.0], [-1.0, 1.0]) for name in ("x", "flag")]
    transform = FeatureTransform(numerical, [], Notation(("-999",)), worded_flags=("flag",))
    values = [
        0.1,
        1,
        7,
        True,
        -999,
        -999.0,
        "-999",
        "1",
        None,
        np.nan,
        np.float32(0.1),
        1e300,
        2**53 + 1,
        10**400,
    ]
    for value in values:
        row = {"x": value, "flag": value}
        expected, _ = transform.read(pa.record_batch({name: as_column([value]) for name in row}))
        np.testing.assert_array_equal(transform.read_row(row), expected[0], strict=True)
