from itertools import permutations

import lightgbm as lgb
import numpy as np
import pytest

from fraud_models import InputError, compiling, load_bundle
from fraud_models.bundle import scorers
from fraud_models.bundle.forest import Forest
from fraud_models.bundle.scorers import TreeScorer
from fraud_models.data.batch import feature_matrix
from fraud_models.data.features.curves import Curve, Curves, _flipped
from fraud_models.data.features.fit import fit_quantiles
from tests.fraud_models.bundle.kept import FOLDER, ROWS
from tests.fraud_models.bundle.test_transform_paths import DRAWS


def rows(rng, n_rows, n_numbers, n_categories):
    numbers = rng.normal(size=(n_rows, n_numbers)).round(rng.integers(4)).astype(np.float32)
    numbers[:, ::2][rng.random(n_rows) < 0.2] = np.nan
    return numbers, rng.integers([2, 5, 70, 300][:n_categories], size=(n_rows, n_categories), dtype=np.int32)


@pytest.mark.parametrize(
    ("n_numbers", "n_categories", "least_rows"), [(5, 4, 2), (6, 0, 20), (0, 4, 5), (1, 1, 5), (3, 2, 5000)]
)
@pytest.mark.parametrize("seed", range(3))
def test_any_number_of_rows_get_exactly_lightgbms_margins(seed, n_numbers, n_categories, least_rows):
    rng = np.random.default_rng(seed)
    matrix = feature_matrix(*rows(rng, 2000, n_numbers, n_categories))
    label = np.sin(np.nan_to_num(matrix, nan=3)).sum(1) + rng.normal(size=2000) > 0
    settings = {
        "objective": "binary",
        "min_data_in_leaf": least_rows,
        "min_data_per_group": 2,
        "verbosity": -1,
    }
    categorical = list(range(n_numbers, n_numbers + n_categories))
    booster = lgb.train(
        settings | {"num_threads": 1}, lgb.Dataset(matrix, label, categorical_feature=categorical), 20
    )

    numbers, categories = rows(rng, 1001, n_numbers, n_categories)
    numbers[:50], categories[50:100] = np.nan, 9000
    if n_numbers:  # on both sides of each threshold
        splits = booster.trees_to_dataframe().query("decision_type == '<='").threshold[:200]
        near = np.clip(np.array(splits, float), -9, 9).astype(np.float32)
        edges = np.concatenate(
            [near, np.nextafter(near, np.float32(10)), np.nextafter(near, np.float32(-10))]
        )
        numbers[100 : 100 + len(edges)] = edges[:, None]
    expected = booster.predict(feature_matrix(numbers, categories), raw_score=True, num_threads=1)
    text = booster.model_to_string().encode()
    forest = Forest(text, n_numbers, n_categories)
    for scorer in (forest, TreeScorer(text)):
        for size in (1, 5, 130, len(numbers)):
            parts = [slice(start, start + size) for start in range(0, len(numbers), size)]
            found = np.concatenate([scorer.margins(numbers[part], categories[part]) for part in parts])
            np.testing.assert_array_equal(found, expected)

    matrix = feature_matrix(numbers, categories)
    for typical in matrix[[0, 60, -1]]:  # with missing numbers, with unseen categories, and an ordinary one
        swap, shape = np.eye(len(typical), dtype=bool), (-1, len(typical))
        found = forest.swapped_margins(numbers[::5], categories[::5], typical)
        for side, pair in zip(found, permutations([typical, matrix[::5, None]]), strict=True):
            expected = booster.predict(np.where(swap, *pair).reshape(shape), raw_score=True, num_threads=1)
            np.testing.assert_array_equal(side, expected.reshape(shape))


def test_trees_for_raw_numbers_give_the_margins_of_transformed_ones():
    rng = np.random.default_rng(0)
    draws = np.column_stack([draw(rng, 3000) for draw in DRAWS.values()]).astype(np.float32)
    curves = Curves([Curve(*fit_quantiles(column)) for column in draws.T])
    draws[::9, ::2] = np.nan
    no_codes = np.empty((len(draws), 0), np.int32)
    rows = lgb.Dataset(curves.overwrite(draws.copy("F")), rng.random(len(draws)))
    booster = lgb.train({"min_data_in_leaf": 2, "num_threads": 1, "verbosity": -1}, rows, 30)
    forest = Forest(booster.model_to_string().encode(), len(DRAWS), 0).before(curves)

    # The last value that goes left at each split, and its neighbours.
    nodes = forest._arrays[0]
    last = _flipped(nodes["threshold"][forest._by_number]).view(np.float32)
    edges = [last, *(np.nextafter(last, np.float32(end)) for end in (-np.inf, np.inf))]
    edges = np.concatenate([*edges, np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0])])
    for column in range(len(DRAWS)):
        draws[: len(edges), column] = edges
        expected = booster.predict(curves.overwrite(draws.copy("F")), num_threads=1)
        np.testing.assert_array_equal(forest.margins(draws, no_codes), expected)


def test_trees_that_need_more_features_than_they_are_given_are_refused():
    with pytest.raises(InputError, match="more features"):
        Forest((FOLDER / "trees" / "model.txt").read_bytes(), 1, 0)


def test_an_install_without_numba_decides_exactly_the_same(monkeypatch):
    def results():
        bundle = load_bundle(FOLDER / "trees")
        by_row = [bundle.decide(row, reasons=True) for row in ROWS.to_pylist()]
        assert [each["score"] for each in by_row] == bundle.score(ROWS).tolist()
        return by_row, bundle.decide(ROWS, reasons=True), type(bundle.model._members[0].scorer)

    compiled = results()
    for module in (compiling, scorers):
        monkeypatch.setattr(module, "HAS_NUMBA", False)
    assert compiled[2] is Forest
    assert results() == (*compiled[:2], TreeScorer)
