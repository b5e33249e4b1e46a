"""A lakehouse's table, with the features that Spark's own writer can turn on."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from fraud_models import load_bundle
from fraud_models.bundle.score_table import score_table
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.sources.source import Source
from fraud_models.data.tables.tables import Tables, tables_are_current
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from spark_jobs.build_tables import build_tables
from tests.support import QUICK, ROLES, compact, configure, stored_rows

DATA = ROLES | {"amount": "amount", "segment": "channel"}


@pytest.fixture(scope="module")
def plain(build, traffic, tmp_path_factory):
    """Rows with amounts in whole cents, and the tables that they give as a plain Parquet file."""
    folder, rows = tmp_path_factory.mktemp("plain"), traffic.drop_columns("true_fraud").to_pandas()[::4]
    rows = rows.assign(amount=rows.amount.round(2)).reset_index(drop=True)
    rows.to_parquet(folder / "traffic.parquet")
    config = configure(folder, DATA, split=QUICK["split"])
    build(config)
    return rows, stored_rows(config)


def test_deletion_vectors_column_mapping_partitions_and_decimals(spark, build, plain, finished, tmp_path):
    rows, expected = plain
    deleted = rows[::3].assign(txn=lambda r: r.txn + "-gone", amount=1e6)
    both = pd.concat([rows, deleted]).sample(frac=1, random_state=0)
    both.rename(columns={"amount": "old name"}).assign(dropped=1).to_parquet(
        tmp_path / "all.parquet", index=False
    )
    table = f"delta.`{tmp_path}/delta`"
    frame = spark.read.parquet(str(tmp_path / "all.parquet"))
    decimals = {
        "old name": frame["old name"].cast("decimal(12,2)"),
        "is_fraud": frame.is_fraud.cast("decimal(3,2)"),
    }
    features = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    writer = frame.withColumns(decimals).write.format("delta").options(**features)
    writer.partitionBy("channel", "in_cg").save(str(tmp_path / "delta"))
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN `old name` TO amount")
    spark.sql(f"ALTER TABLE {table} DROP COLUMN dropped")
    spark.sql(f"DELETE FROM {table} WHERE txn LIKE '%-gone'")
    assert list((tmp_path / "delta").rglob("deletion_vector_*.bin"))

    config = configure(tmp_path, DATA | {"source": "delta"}, split=QUICK["split"])
    build(config)
    pd.testing.assert_frame_equal(stored_rows(config), expected, check_like=True)

    # Scoring reads it without Spark.
    bundle = load_bundle(f"{finished.config.workdir}/model")
    score_table(bundle, Source.open(config.data.source), Location(tmp_path / "scores.parquet"))
    scores = pd.read_parquet(tmp_path / "scores.parquet").sort_values("txn")
    assert scores.txn.tolist() == rows.txn.tolist()
    np.testing.assert_allclose(scores.score, bundle.score(rows), atol=1e-6)


@pytest.mark.parametrize("zone", ["UTC", None])
@pytest.mark.parametrize("source", ["traffic.parquet", "delta"])
def test_nanosecond_times_and_wide_decimals(build, plain, tmp_path, source, zone):
    rows, expected = plain
    table = pa.table(rows.assign(amount=[Decimal(f"{value:.2f}") for value in rows.amount]))
    nanoseconds = table["ts"].cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_numpy() + 789
    for name, values in {
        "ts": pa.array(nanoseconds, pa.timestamp("ns", zone)),
        "amount": table["amount"].cast(pa.decimal128(38, 18)),
    }.items():
        table = table.set_column(table.schema.get_field_index(name), name, values)
    if source == "delta":
        write_deltalake(tmp_path / source, table)
    else:
        pq.write_table(table, tmp_path / source)
    config = configure(tmp_path, DATA | {"source": source}, split=QUICK["split"])
    build(config)
    pd.testing.assert_frame_equal(stored_rows(config), expected)


def test_a_run_pins_its_sources_version(spark, plain, tmp_path):
    rows, expected = plain
    write_deltalake(tmp_path / "delta", rows)
    config = configure(tmp_path, DATA | {"source": "delta"}, split=QUICK["split"])
    inputs = Inputs.open(config)
    assert not tables_are_current(config, inputs.versions)
    write_deltalake(tmp_path / "delta", rows.assign(txn=rows.txn + "-late"), mode="append")
    build_tables(spark, config, inputs)

    pd.testing.assert_frame_equal(stored_rows(config), expected)
    table_id = DeltaTable(tmp_path / "delta").metadata().id
    assert Tables.open(config).lineage["sources"] == {
        config.data.source: f"Delta version 0 of table {table_id}"
    }
    assert not tables_are_current(config, Inputs.open(config).versions)


def test_tables_are_built_again_only_once_their_own_files_are_gone(build, plain, tmp_path):
    rows, expected = plain
    rows.to_parquet(tmp_path / "traffic.parquet")
    config = configure(tmp_path, DATA, split=QUICK["split"], refit=False)
    before, versions = build(config).fingerprint, Inputs.open(config).versions
    DeltaTable(tmp_path / "run/tables/cg").optimize.compact()
    assert tables_are_current(config, versions)

    compact(tmp_path / "run/tables/cg")
    assert not tables_are_current(config, versions)
    with pytest.raises(InputError, match="tabfraud prepare"):
        Tables.open(config)
    assert build(config).fingerprint == before  # so no model is trained again
    pd.testing.assert_frame_equal(stored_rows(config), expected)
