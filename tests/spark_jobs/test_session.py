from importlib.metadata import version

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow import csv

from fraud_models.config.schema import Resources
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.toolchain import DELTA_JARS, SPARK_VERSION
from spark_jobs.read import cells_in
from spark_jobs.session import spark_session


@pytest.mark.parametrize("found", ["3.5.6", "4.0.1", "4.1.0", "4.20.0"])
def test_another_version_of_spark_is_refused_by_name(monkeypatch, found):
    monkeypatch.setattr("pyspark.__version__", found)
    with pytest.raises(InputError, match=f"Spark {found}, but tabfraud needs Spark {SPARK_VERSION}"):
        spark_session(Resources()).__enter__()


def test_the_version_is_that_of_pyspark_and_of_the_jars():
    assert version("pyspark").startswith(f"{SPARK_VERSION}.")
    assert any(f":delta-spark_{SPARK_VERSION}_" in jar for jar in DELTA_JARS)


def test_a_store_that_our_spark_has_no_connector_for_is_refused(tmp_path):
    with pytest.raises(InputError, match="no connector for gs://bucket/traffic"):
        spark_session(Resources(), [Location(tmp_path), Location("gs://bucket/traffic")]).__enter__()


def test_a_source_is_sized_in_cells_however_well_it_compresses(tmp_path):
    rows = pa.table({"a": [10.25] * 5000, "b": [20_000] * 5000, "day": [10_101, 10_102] * 2500})
    pq.write_table(rows, tmp_path / "file.parquet")
    pq.write_to_dataset(rows, tmp_path / "folder", ["day"])
    write_deltalake(tmp_path / "delta", rows)
    csv.write_csv(rows, tmp_path / "text.csv")
    for name in ("file.parquet", "folder", "delta", "text.csv"):
        assert cells_in(Source.open(str(tmp_path / name)), None) == pytest.approx(15_000, rel=0.01), name


def test_a_python_worker_imports_the_installed_pyspark(spark):
    def where(batches):
        import pyspark

        list(batches)
        yield pa.record_batch({"file": [pyspark.__file__]})

    import pyspark

    assert spark.range(1, numPartitions=1).mapInArrow(where, "file string").head().file == pyspark.__file__
