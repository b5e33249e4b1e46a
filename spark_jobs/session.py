"""The one place that starts Spark."""

import math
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
from spark_jobs.class_archive import ClassArchive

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
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # it adds calls into the JVM to every expression
    # Over TCP, the JVM and a Python worker can wait for each other forever once both have filled their buffers.
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.python.unix.domain.socket.dir": "/tmp",  # an executor's own folder may be too long a path for a socket
}
_LOOPBACK = "127.0.0.1"
_ON_THIS_MACHINE = {
    "spark.driver.host": _LOOPBACK,
    "spark.driver.bindAddress": _LOOPBACK,
    "spark.ui.enabled": "false",
    "spark.python.daemon.module": "spark_jobs.python_daemon",
    # With these two, driver and tasks compile each generated class once between them.
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.icu.caseMappings.enabled": "false",  # ICU's tables take seconds to fill, at the first `lower`
}
_JAVA_OPTIONS = [
    "-XX:+UseParallelGC",  # pauses do not matter to a batch job
    "-Duser.language=en",  # without ICU, the language decides what the lower case of "I" is
]
# The optimising compiler would take a third of a short job's processor time, and never repay it.
_SHORT_JOB_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
SHORT_JOB_CELLS = 10_000_000


@contextmanager
def spark_session(
    resources: Resources,
    places: Sequence[Location] = (),
    n_cells: float = math.inf,
    *,
    in_a_hurry: bool = False,
) -> Iterator[SparkSession]:
    """Under `spark-submit`, the session that it set up. Otherwise one of our own, which can reach `places`.

    `n_cells` is about how many the job will read. A job that is `in_a_hurry` does nothing for later jobs.
    """
    _check_version()
    settings, archive = dict[str, str](), ClassArchive()
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        settings, archive = _prepare_own_driver(
            resources, places, is_short=n_cells <= SHORT_JOB_CELLS, in_a_hurry=in_a_hurry
        )
    spark = SparkSession.builder.appName("tabfraud").config(map={**_ALWAYS, **settings}).getOrCreate()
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
    archive.save(pyspark.SparkContext._gateway)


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


def _prepare_own_driver(
    resources: Resources, places: Sequence[Location], *, is_short: bool, in_a_hurry: bool
) -> tuple[dict[str, str], ClassArchive]:
    """Sets the environment for the JVM, and returns what `spark-submit` would have been given."""
    if unreachable := [place for place in places if not (place.is_local or place.is_on_s3)]:
        raise InputError(
            f"The Spark that tabfraud starts has no connector for {unreachable[0]}. Give a folder or an s3:// "
            "address, or submit the job to a cluster that has the connector."
        )
    os.environ["JAVA_HOME"] = str(java := java_home())
    os.environ.pop("SPARK_HOME", None)  # the jars are built for the pyspark installed here
    s3 = any(place.is_on_s3 for place in places)
    jars = spark_jars(s3=s3)
    settings = {
        **DELTA_SETTINGS,
        **(s3_settings() if s3 else {}),
        "spark.master": resources.spark_master or f"local[{resources.cpus or '*'}]",
        "spark.driver.memory": resources.spark_memory,
    }
    archive, options = ClassArchive(), _JAVA_OPTIONS + _SHORT_JOB_OPTIONS * is_short
    if resources.spark_master or os.pathsep in str(jars[0]):
        settings["spark.jars"] = ",".join(jar.as_uri() for jar in jars)
    else:  # Spark then copies no jar, and Java can archive their classes
        settings["spark.driver.extraClassPath"] = os.pathsep.join(map(str, jars))
        archive = ClassArchive.open(java, jars, may_record=is_short and not in_a_hurry)
    settings["spark.driver.extraJavaOptions"] = " ".join(map(_quoted, options + archive.java_options))
    if resources.spark_master:
        return settings, archive
    os.environ["SPARK_LOCAL_IP"] = _LOOPBACK
    return settings | _ON_THIS_MACHINE, archive


def _quoted(option: str) -> str:
    """As Spark's launcher splits a list of options."""
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", option))
