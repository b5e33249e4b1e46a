import lightgbm as lgb
import numpy as np
import pytest

from fraud_models.bundle.forest import Forest
from fraud_models.bundle.scorers import TreeScorer
from fraud_models.data.batch import feature_matrix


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
    for kind in (Forest, TreeScorer):
        scorer = kind(booster.model_to_string().encode())
        for size in (1, 5, 130, len(numbers)):
            parts = [slice(start, start + size) for start in range(0, len(numbers), size)]
            found = np.concatenate([scorer.margins(numbers[part], categories[part]) for part in parts])
            np.testing.assert_array_equal(found, expected)
