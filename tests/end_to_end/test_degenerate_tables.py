"""Tables at the edge of what can be learned from: each kind of model trains on them, and scores."""

import numpy as np
import pandas as pd
import pytest

from fraud_models import load_bundle
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import count, read_columns
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.report.publish import publish_model, publish_report
from fraud_models.storage.location import Location
from tests.support import configure

MODELS = [
    "lgbm-cg",
    "lgbm-imputed",
    "tabm-imputed",
    "ft-small-ssl",
    "ft-small-dml",
    "ft-small-imputed",
    "blend",
]
N_ROWS, N_TRAIN = 3000, 2049  # with the batches below, the last one has one row
ROLES = {
    "label": "y",
    "id": "n",
    "time": "n_days",
    "time_format": "days",
    "control_group": "cg",
    "blocked": "stop",
}


def columns(rng):
    late = np.arange(N_ROWS) >= N_TRAIN
    numbers = {
        "signal": rng.normal(size=N_ROWS),
        "constant": 7.0,
        "empty": np.nan,
        "empty_until_late": np.where(late, 1.0, np.nan),
        "sparse": np.where(np.arange(N_ROWS) % 1000 == 5, 3.0, 0.0),
    }
    categories = {
        "one_kind": "a",
        "no_kind": pd.Series([None] * N_ROWS, dtype="string"),
        "new_kind": np.where(late, "new", rng.choice(["a", "b"], N_ROWS)),
        "all_rare": [f"v{i}" for i in range(N_ROWS)],
        "sign": np.where(numbers["signal"] > 0.5, "high", "low"),
    }
    return numbers, categories


@pytest.mark.parametrize(
    ("kinds", "batch_size"),
    [("numbers", 256), ("categories", 256), ("both", 4096), ("constant", 256)],
    ids=["no categories", "no numbers", "fewer rows than a batch", "one constant column"],
)
def test_it_trains_and_scores(build, tmp_path, kinds, batch_size):
    rng = np.random.default_rng(0)
    numbers, categories = columns(rng)
    features = {
        "numbers": numbers,
        "categories": categories,
        "both": numbers | categories,
        "constant": {"c": 1},
    }
    n = np.arange(N_ROWS)
    y, stop = numbers["signal"] + 0.5 * rng.normal(size=N_ROWS) > 0.8, numbers["signal"] > 1.5
    cg = n % 2 == 0
    days = np.select([n < N_TRAIN, n < 2500], [0, 1], 2)
    rows = pd.DataFrame(
        {"n": n, "n_days": days, "y": np.where(stop & ~cg, np.nan, y), "cg": cg, "stop": stop}
    )
    rows = rows.assign(**features[kinds])
    rows.to_parquet(tmp_path / "traffic.parquet")
    training = {"epochs": 2, "batch_size": batch_size}
    settings = {
        "models": MODELS,
        "seeds": 1,
        "refit": False,
        "search": {"trials": 4},
        "pretrain": training,
        "finetune": training,
    }
    config = configure(
        tmp_path, ROLES, split={"valid_from": "1970-01-02", "test_from": "1970-01-03"}, **settings
    )
    plan = Plan.of(config, build(config))
    assert {count(plan.tables, fit.work.train) % 256 for fit in plan.fits} == {1}
    train_here(plan)
    results = publish_report(plan)
    if kinds != "constant":
        assert max(model["test_ap"] for model in results["models"]) > 2 * results["test"]["fraud_rate"]

    test = rows.iloc[read_columns(plan.tables, choice_rows(plan.tables, "test"), ["id"])["id"].to_numpy()]
    for fit in plan.fits:
        publish_model(plan, fit.model, Location(tmp_path / fit.model))
        bundle = load_bundle(tmp_path / fit.model)
        expected = bundle.calibration(read_scores(fit.work.stage(plan.tables), "test"))
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(bundle.decide(test, reasons=True).score, expected, atol=1e-4)
        assert bundle.score(test.iloc[0].to_dict()) == pytest.approx(expected[0], abs=1e-4)
    if "constant" in bundle.columns:
        flagged = [
            {c.feature for c in bundle.drift(test.assign(constant=value)).flags} for value in (7, 9, -1)
        ]
        assert ["constant" in each for each in flagged] == [False, True, True]
