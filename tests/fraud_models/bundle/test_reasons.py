import json
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

from fraud_models import load_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.reasons import contributions, json_value, swapped_margins, top_features
from fraud_models.bundle.scorers import Model
from fraud_models.data.batch import feature_matrix
from fraud_models.storage.location import Location
from tests.fraud_models.bundle.kept import FOLDER, KINDS, ROWS


def pairwise(numbers, codes):
    x = np.nan_to_num(numbers, nan=-1)
    return 2 * x[:, 0] + x[:, 0] * x[:, 1] + np.maximum(x[:, 1], x[:, 2]) + x[:, 2] * (codes[:, 0] == 2)


def test_contributions_are_shapley_values_when_features_act_in_pairs():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(40, 3)), rng.integers(3, size=40)]).astype(np.float32)
    rows[::5, 1] = rows[::7, 2] = np.nan
    typical = np.array([0.3, np.nan, 0, 1], np.float32)
    shapley = np.zeros(rows.shape)
    for order in permutations(range(4)):
        mixed = np.tile(typical, (len(rows), 1))
        for feature in order:
            before = pairwise(mixed[:, :3], mixed[:, 3:])
            mixed[:, feature] = rows[:, feature]
            shapley[:, feature] += (pairwise(mixed[:, :3], mixed[:, 3:]) - before) / 24
    found = contributions(
        pairwise, partial(swapped_margins, pairwise), rows[:, :3], rows[:, 3:].astype(np.int32), typical
    )
    np.testing.assert_allclose(found, shapley, atol=1e-5)


def test_a_blends_credits_follow_the_definition():
    parts = [Contents.read(Location(FOLDER / kind)) for kind in KINDS]
    members = [
        {"file": "model.txt", "weight": 0.3, "missing_as_zero": False},
        {"file": "model.onnx", "weight": 0.7, "missing_as_zero": True},
    ]
    transform = load_bundle(FOLDER / "trees").transform
    model = Model(members, parts[0].files | parts[1].files, transform)
    numbers, codes = transform.apply(ROWS.combine_chunks().to_batches()[0])
    assert np.isnan(numbers).any()
    # To the network, a missing number is then the typical one.
    typical = np.append(transform.zero_scores(), codes[0]).astype(np.float32)

    def margins(rows):
        return model.margins(rows[:, : numbers.shape[1]], rows[:, numbers.shape[1] :].astype(np.int32))

    swap = np.eye(len(typical), dtype=bool)
    for row, found in zip(
        feature_matrix(numbers, codes), model.contributions(numbers, codes, typical), strict=True
    ):
        lost, gained = margins(np.where(swap, typical, row)), margins(np.where(swap, row, typical))
        np.testing.assert_allclose(
            found, (margins(row[None]) - lost + gained - margins(typical[None])) / 2, atol=1e-5
        )


def test_only_features_that_raised_the_score_are_reasons():
    assert top_features(np.array([[1.0, 4, 2, 3], [-1, 0, 2, -3]])).tolist() == [[1, 3, 2], [2, -1, -1]]
    assert top_features(np.array([[1.0]])).tolist() == [[0, -1, -1]]


def test_reasons_come_with_their_raw_values(bundle):
    decided = bundle.decide(ROWS, reasons=True).to_pylist()
    assert sum(row["reason_2"] is not None for row in decided) > 10
    for i, row in enumerate(decided):
        for rank in "123":
            name = row[f"reason_{rank}"]
            assert row[f"value_{rank}"] == (name and ROWS[name][i].cast("string").as_py())


def test_raw_values_become_what_json_can_hold():
    missing = [None, np.nan, np.float32("nan"), Decimal("nan"), pd.NA, pd.NaT]
    others = [-np.inf, np.float16(2.5), np.int8(3), np.True_, Decimal("1.5"), np.str_("a"), date(2024, 5, 1)]
    assert list(map(json_value, missing)) == [None] * 6
    assert json.dumps(list(map(json_value, others))) == '["-inf", 2.5, 3, true, 1.5, "a", "2024-05-01"]'
