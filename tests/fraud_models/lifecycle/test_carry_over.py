import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest

from benchmarks.in_process import InProcess
from fraud_models import load_bundle
from fraud_models.lifecycle.carry_over import on_new_scale
from fraud_models.lifecycle.packaging import Traffic
from tests.daily_support import SETTINGS
from tests.support import configure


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


def test_the_reviews_below_a_block_threshold_keep_to_their_budget_where_exact_values_tell(
    spark, public_data, tmp_path
):
    """Scored with its own label in its value's terms, hardly a learned row lies where later ones are reviewed."""
    rows = pd.read_parquet(public_data / "customs_declarations.parquet").sort_values("Date", kind="stable")
    rows = rows[
        [
            "Declaration ID",
            "Date",
            "Fraud",
            "Net Mass",
            "Item Price",
            "Tax Rate",
            "Country of Origin",
            "Process Type",
            "Import Use",
            "Office ID",
            "Courier ID",
        ]
    ]
    rows[:35_000].to_parquet(tmp_path / "traffic.parquet", index=False)
    config = configure(
        tmp_path,
        {"label": "Fraud", "id": "Declaration ID", "time": "Date", "label_delay": "1d"},
        **SETTINGS | {"search": {"trials": 1}},
        decisions={"review_budget": 0.02, "block_precision": 0.8},
    )
    InProcess(str(tmp_path / "run.yaml"), (), config, spark=spark).run()
    decided = load_bundle(tmp_path / "run/model").decide(rows[35_000:43_000])
    assert (decided.decision == "review").mean() == pytest.approx(0.02, rel=0.25)
