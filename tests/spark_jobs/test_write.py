import pyarrow as pa
from pyspark.sql import functions as F

from fraud_models.storage.delta import open_delta
from fraud_models.storage.location import Location
from spark_jobs.write import amend_table, in_key_order, write_table


def test_an_amended_table_has_a_commit_for_each_change_and_no_other(spark, tmp_path):
    folder = Location(tmp_path / "table")

    def days(*names):
        rows = spark.createDataFrame([(name, 0) for name in names], "split string, _key long")
        return in_key_order(rows, dict.fromkeys(names, 1))

    def stored():
        delta = open_delta(folder)
        return delta.version(), sorted(pa.table(delta.scan())["split"].to_pylist())

    write_table(days("1", "2", "3"), folder)
    amend_table(days(), folder, "4", is_empty=True)
    assert stored() == (0, ["1", "2", "3"])
    amend_table(days(), folder, "3", is_empty=True)
    assert stored() == (1, ["1", "2"])
    amend_table(days().withColumn("late", F.lit(1)), folder, "4", is_empty=True)
    assert stored() == (2, ["1", "2"])
    assert "late" in [field.name for field in open_delta(folder).schema().fields]
    amend_table(days("4"), folder, "1", is_empty=False)
    assert stored() == (3, ["4"])
