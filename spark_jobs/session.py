"""The one place that starts Spark."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError, StoreError
from fraud_models.storage.location import Location
from fraud_models.toolchain import DELTA_SETTINGS, SPARK_VERSION, java_home, s3_settings, spark_jars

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
    "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false",  # it is slower on Parquet's columns
    "spark.ui.showConsoleProgress": "false",
    # Over TCP, the JVM and a Python worker can wait for each other forever once both have filled their buffers.
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.python.unix.domain.socket.dir": "/tmp",  # an executor's own folder may be too long a path for a socket
}
_LOOPBACK = "127.0.0.1"


@contextmanager
def spark_session(resources: Resources, places: Sequence[Location] = ()) -> Iterator[SparkSession]:
    """Under `spark-submit`, the session that it set up. Otherwise one of our own, which can reach `places`."""
    _check_version()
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
        if fault := re.search(rf"{StoreError.__module__}\.StoreError: (.*)", str(error)):
            raise StoreError(fault[1]) from None
        if fault := re.search(r"PARQUET_COLUMN_DATA_TYPE_MISMATCH\] (.*?)( SQLSTATE|\n|$)", str(error)):
            raise InputError(f"The files of a folder need the same types. {fault[1]}") from None
        raise


def _check_version() -> None:
    """`spark-submit` puts its own pyspark before the one that was installed with tabfraud."""
    if not pyspark.__version__.startswith(f"{SPARK_VERSION}."):
        raise InputError(
            f"This is Spark {pyspark.__version__}, but tabfraud needs Spark {SPARK_VERSION}. Submit the job to "
            "a cluster of that version, or let the `tabfraud` command start its own Spark."
        )


def _prepare_own_driver(resources: Resources, places: Sequence[Location]) -> dict[str, str]:
    """Sets the environment for the JVM, and returns what `spark-submit` would have been given."""
    if unreachable := [place for place in places if not (place.is_local or place.is_on_s3)]:
        raise InputError(
            f"The Spark that tabfraud starts has no connector for {unreachable[0]}. Give a folder or an s3:// "
            "address, or submit the job to a cluster that has the connector."
        )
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
