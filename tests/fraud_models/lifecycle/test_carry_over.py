import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest

from fraud_models.lifecycle.carry_over import on_new_scale
from fraud_models.lifecycle.packaging import Traffic


def test_a_budget_holds_on_later_rows_for_trees_that_learn_their_own_by_heart(public_data):
    rows = pd.read_parquet(public_data / "customs_declarations.parquet").sort_values("Date", kind="stable")
    features = rows[["Net Mass", "Item Price", "Tax Rate", "HS6 Code", "Office ID"]].to_numpy()
    settings = {"objective": "binary", "learning_rate": 0.2, "num_leaves": 256, "min_data_in_leaf": 4}
    settings |= {"max_depth": 12, "max_bin": 1023, "lambda_l2": 3, "num_threads": 1, "verbosity": -1}
    train, valid, test, later = (
        slice(21_000),
        slice(21_000, 28_000),
        slice(28_000, 35_000),
        slice(35_000, 43_000),
    )

    def model(n_rows, n_trees):
        trees = lgb.train(settings, lgb.Dataset(features[:n_rows], rows.Fraud[:n_rows]), n_trees)
        return lambda period: Traffic(trees.predict(features[period], raw_score=True), np.empty(0))

    tested, refitted = model(train.stop, 300), model(test.stop, 390)
    expected = on_new_scale(unseen=tested(valid), learned=tested(train), newly_learned=refitted(test))
    for budget in (0.02, 0.05, 0.15):
        alerts = refitted(later).margins > np.quantile(expected.margins, 1 - budget)
        assert alerts.mean() == pytest.approx(budget, rel=0.25)
