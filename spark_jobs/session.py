"""The one place that starts Spark."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.toolchain import DELTA_SETTINGS, java_home, s3_settings, spark_jars

_ALWAYS = {  # whatever a cluster's own defaults are
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "true",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.binaryAsString": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.constraintPropagation.enabled": "false",  # its time grows with the square of the columns
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
    "spark.ui.showConsoleProgress": "false",
}
_LOOPBACK = "127.0.0.1"


@contextmanager
def spark_session(resources: Resources, places: Sequence[Location] = ()) -> Iterator[SparkSession]:
    """Under `spark-submit`, the session that it set up. Otherwise one of our own, which can reach `places`."""
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    settings = _ALWAYS if submitted else _ALWAYS | _prepare_own_driver(resources, places)
    spark = SparkSession.builder.appName("tabfraud").config(map=dict(settings)).getOrCreate()
    try:
        if str(spark.sparkContext.master).startswith("local"):
            cores = spark.sparkContext.defaultParallelism
            spark.conf.set("spark.sql.shuffle.partitions", cores)
            spark.conf.set("spark.databricks.delta.snapshotPartitions", cores)
            spark.sparkContext.pythonExec = sys.executable
        with input_errors_from_executors():
            yield spark
    finally:
        spark.stop()


@contextmanager
def input_errors_from_executors() -> Iterator[None]:
    """An executor's error reaches the driver as text inside another one."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if fault := re.search(rf"{InputError.__module__}\.InputError: (.*)", str(error)):
            raise InputError(fault[1]) from None
        if fault := re.search(r"PARQUET_COLUMN_DATA_TYPE_MISMATCH\] (.*?)( SQLSTATE|\n|$)", str(error)):
            raise InputError(f"The files of a folder need the same types. {fault[1]}") from None
        raise


def _prepare_own_driver(resources: Resources, places: Sequence[Location]) -> dict[str, str]:
    """Sets the environment for the JVM, and returns what `spark-submit` would have been given."""
    os.environ["JAVA_HOME"] = str(java_home())
    os.environ.pop("SPARK_HOME", None)  # the jars are built for the pyspark installed here
    s3 = any(place.is_on_s3 for place in places)
    settings = {
        **DELTA_SETTINGS,
        **(s3_settings() if s3 else {}),
        "spark.master": resources.spark_master or f"local[{resources.cpus or '*'}]",
        "spark.driver.memory": resources.spark_memory,
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",  # pauses do not matter to a batch job
        "spark.jars": ",".join(jar.as_uri() for jar in spark_jars(s3=s3)),
    }
    if resources.spark_master:
        return settings
    os.environ["SPARK_LOCAL_IP"] = _LOOPBACK
    return settings | {
        "spark.driver.host": _LOOPBACK,
        "spark.driver.bindAddress": _LOOPBACK,
        "spark.ui.enabled": "false",
    }
