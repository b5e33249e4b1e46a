from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyspark.sql import functions as F

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.score_table import score_table
from fraud_models.config.models import MODELS
from fraud_models.data.sources.source import Source
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.errors import InputError
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.lifecycle.refit import Candidate
from fraud_models.storage.location import Location
from spark_jobs.score import check_output, score, scored
from spark_jobs.session import input_errors_from_executors
from tests.fraud_models.bundle.kept import FOLDER, ROWS
from tests.support import ROLES, configure, simulated

TREES = Contents.read(Location(FOLDER / "trees"))


@pytest.fixture(scope="module")
def payments():
    return simulated(n_rows=1500, n_features=8, fraud_rate=0.15, block_rate=0.1, cg_rate=0.6)


@pytest.fixture(scope="module")
def small_run(build, payments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-model")
    pq.write_table(payments.drop_columns("true_fraud"), folder / "traffic.parquet")
    config = configure(
        folder, ROLES, seeds=1, search={"trials": 40}, pretrain={"epochs": 1}, finetune={"epochs": 1}
    )
    return config, build(config)


# The paper's networks fill missing numbers with zero, and embed numbers linearly.
@pytest.mark.parametrize(
    ("model", "preset"),
    [*((model, "default") for model in MODELS), ("ft-base", "paper"), ("ft-large", "paper")],
)
def test_training_the_api_the_command_and_spark_agree(spark, small_run, payments, tmp_path, model, preset):
    config, tables = small_run
    train_here(plan := Plan.of(config.model_copy(update={"models": (model,), "preset": preset}), tables))
    (fit,) = plan.fits
    bundle = Bundle(contents := Candidate.of(plan).tested_bundle)
    ids = read_columns(tables, choice_rows(tables, "test"), ["id"])["id"].to_pylist()
    rows = pa.Table.from_pandas(payments.to_pandas().set_index("txn").loc[ids])
    pq.write_table(rows, file := str(tmp_path / "rows.parquet"))
    score_table(bundle, Source.open(file), Location(tmp_path / "scores.parquet"))
    on_spark = scored(spark.read.parquet(file), contents, ["txn"], reasons=False).toArrow().to_pandas()

    in_training = bundle.calibration(read_scores(fit.work.stage(tables), "test"))
    assert np.ptp(in_training) > 1e-3
    for scores in (
        bundle.score(rows),
        [bundle.score(row) for row in rows.to_pylist()],
        pq.read_table(tmp_path / "scores.parquet")["score"],
        on_spark.set_index("txn").score[ids],
    ):
        np.testing.assert_allclose(np.float32(scores), np.float32(in_training), atol=1e-4)


def test_without_an_id_every_column_is_kept_whatever_its_name(spark, tmp_path):
    rows = ROWS.rename_columns({"txn": "Txn no. (ours)", "trees_score": "Score"}).to_pandas()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    contents, output = (
        replace(TREES, manifest=TREES.manifest | {"id_column": None}),
        Location(tmp_path / "out"),
    )
    score(spark, contents, Source.open(str(tmp_path / "rows.csv")), output, reasons=True)
    written = (
        pa.Table.from_batches(Source.open(output.uri).batches()).to_pandas().sort_values("Txn no. (ours)")
    )
    expected = Bundle(TREES).decide(rows, reasons=True)
    assert list(written.columns) == [*rows.columns, "fraud_score", *expected.columns[1:]]
    np.testing.assert_array_equal(written["fraud_score"], expected.score)
    assert written.reason_1.fillna("").tolist() == expected.reason_1.fillna("").tolist()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out", "rows.csv"]
    check_output(output)


def test_text_in_a_numeric_column_is_named(spark):
    rows = spark.createDataFrame(ROWS.drop_columns("amount").append_column("amount", [["lots"] * len(ROWS)]))
    with pytest.raises(InputError, match="'amount' holds numbers, but 'lots'"), input_errors_from_executors():
        scored(rows, TREES, ["txn"], reasons=False).collect()


def test_only_an_earlier_table_of_scores_is_replaced(tmp_path):
    write_deltalake(tmp_path / "payments", pa.table({"score": [0.5], "decision": ["allow"]}))
    for output, message in [
        ("payments", "not a Delta table of scores"),
        (".", "exists"),
        ("a.csv", "folder"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output(Location(tmp_path / output))


def test_a_network_can_be_used_in_a_udf(spark):
    bundle = Bundle(Contents.read(Location(FOLDER / "network")))
    rows = spark.createDataFrame(ROWS.select(bundle.columns)).coalesce(1)
    one = F.udf(lambda row: bundle.score(row.asDict()), "double", useArrow=False)
    scores = rows.select(one(F.struct(*bundle.columns))).toArrow()[0]
    np.testing.assert_allclose(scores, ROWS["network_score"], atol=1e-5)
