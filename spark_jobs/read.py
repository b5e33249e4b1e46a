"""A user's table as a DataFrame."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from fraud_models.data.features.parsing import TICKS_A_SECOND
from fraud_models.data.sources.folder import FOLDER_MARKER
from fraud_models.data.sources.output import write_table
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.progress import say
from fraud_models.storage.location import Location

BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


def spark_uri(location: Location) -> str:
    return re.sub("^s3://", "s3a://", location.uri)


def named(name: str) -> Column:
    """The column with exactly this name, dots and all."""
    return F.col("`{}`".format(name.replace("`", "``")))


def cells_in(*sources: Source | None) -> int:
    return sum(source.approximate_rows() * len(source.names) for source in sources if source)


def require_unchanged(*sources: Source | None) -> None:
    """Spark reads plain files anew in every pass, so a job calls this before it commits what it made of them."""
    for source in filter(None, sources):
        source.require_unchanged()


@contextmanager
def blaming_changes(*sources: Source | None) -> Iterator[None]:
    """A source that is replaced under a job makes it fail in many ways, none of which names the cause."""
    try:
        yield
    except Exception:
        require_unchanged(*sources)
        raise


@contextmanager
def scratch_folder(spark: SparkSession, folder: Location) -> Iterator[Location]:
    """For one job, after which Spark's cache is cleared too, and its limit on a batch is as it was."""
    limit = spark.conf.get(BATCH_BYTES)
    try:
        yield folder
    finally:
        spark.conf.set(BATCH_BYTES, str(limit))
        spark.catalog.clearCache()
        folder.delete()


def read_source(spark: SparkSession, source: Source, scratch: Location) -> DataFrame:
    """CSV is first streamed into the Parquet file `scratch`, so that one reader serves every command.

    So is Parquet with half floats, or with files that differ in a column's type: Spark can read neither.
    """
    if source.format == "delta":
        reader = spark.read.format("delta").option("versionAsOf", source.delta.version())
        return reader.load(spark_uri(source.location))
    location, reader = source.location, spark.read
    if source.format == "csv" or source.parquet.converted:
        if source.format != "csv":
            say(
                "note",
                f"Copying {location}, as Spark cannot read {source.parquet.converted[0]!r} as it is stored.",
            )
        paths = [scratch]
        write_table(scratch, source.schema, source.batches(source.schema.names))
    elif source.parts and any(info.path.endswith(FOLDER_MARKER) for info in location.files()):
        paths = [location / part for part in source.parts]  # or Spark takes the markers for data
        reader = reader.option("basePath", spark_uri(location)) if source.parquet.is_partitioned else reader
    else:
        paths, reader = [location], reader.option("recursiveFileLookup", not source.parquet.is_partitioned)
    try:  # a path is a pattern
        frame = reader.parquet(*(re.sub(r"([*?\[\]{}])", r"\\\1", spark_uri(path)) for path in paths))
    except AnalysisException as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Spark cannot read {location}. Save that column in another type. {reason}"
        ) from None
    # Spark takes these two for plain integers.
    for field in source.schema:
        column = named(field.name)
        if pa.types.is_duration(field.type):
            frame = frame.withColumn(field.name, column / TICKS_A_SECOND[field.type.unit])
        elif pa.types.is_timestamp(field.type) and frame.schema[field.name].dataType == LongType():
            frame = frame.withColumn(
                field.name, F.timestamp_micros(F.call_function("div", column, F.lit(1000)))
            )
    return frame
