from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.export import make_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.score_table import score_table
from fraud_models.errors import InputError
from fraud_models.models.registry import DEFAULT_MODELS
from fraud_models.models.scores import read_scores, scored_rows
from fraud_models.sources.source import Source
from fraud_models.workdir.location import Location
from fraud_models.workdir.rows import read_columns
from spark_jobs.score import check_output, score, scored
from spark_jobs.session import input_errors_from_executors
from tests.fraud_models.bundle.kept import FOLDER, ROWS

TREES = Contents.read(Location(FOLDER / "trees"))


@pytest.mark.parametrize("model", DEFAULT_MODELS)
def test_training_the_api_the_command_and_spark_agree(spark, finished, traffic, tmp_path, model):
    fit = next(fit for fit in finished.fits if fit.model == model)
    bundle = Bundle(contents := make_bundle(finished, fit))
    ids = read_columns(finished.tables, scored_rows(finished.tables)["test"], ["id"])["id"].to_pylist()
    rows = pa.Table.from_pandas(traffic.to_pandas().set_index("txn").loc[ids])
    pq.write_table(rows, file := str(tmp_path / "rows.parquet"))
    score_table(bundle, Source.open(file), Location(tmp_path / "scores.parquet"))
    on_spark = scored(spark.read.parquet(file), contents, ["txn"], reasons=False).toArrow().to_pandas()

    in_training = bundle.calibration(read_scores(fit.work.stage(finished.tables), "test"))
    for scores in (
        bundle.score(rows),
        [bundle.score(row) for row in rows.to_pylist()],
        pq.read_table(tmp_path / "scores.parquet")["score"],
        on_spark.set_index("txn").score[ids],
    ):
        np.testing.assert_allclose(np.float32(scores), np.float32(in_training), atol=1e-5)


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
    assert written.reason_1.tolist() == expected.reason_1.tolist()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out", "rows.csv"]
    check_output(output)


def test_text_in_a_numeric_column_is_named(spark):
    rows = spark.createDataFrame(ROWS.drop_columns("amount").append_column("amount", [["lots"] * len(ROWS)]))
    with pytest.raises(InputError, match="'amount' holds numbers, but 'lots'"), input_errors_from_executors():
        scored(rows, TREES, ["txn"], reasons=False).collect()


def test_only_an_earlier_table_of_scores_is_replaced(tmp_path):
    write_deltalake(tmp_path / "payments", ROWS)
    for output, message in [
        ("payments", "not a Delta table of scores"),
        (".", "exists"),
        ("a.csv", "folder"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output(Location(tmp_path / output))
