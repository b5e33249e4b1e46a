"""Scores a table of any size with a model bundle, into a Delta table."""

import argparse
import re
import uuid
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from fraud_models.bundle.bundle import Bundle, decided_schema
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.score_table import columns_to_read
from fraud_models.config.schema import Resources
from fraud_models.data.features.transform import column_labels
from fraud_models.data.sources.source import Source, format_of
from fraud_models.errors import InputError, exit_on_fault
from fraud_models.progress import say
from fraud_models.storage.delta import is_delta
from fraud_models.storage.location import Location
from spark_jobs.read import blaming_changes, named, read_source, spark_uri
from spark_jobs.session import spark_session

_OUR_MARK = "tabfraud scores"  # on our commits, so that no one else's table is ever replaced


def scored(rows: DataFrame, contents: Contents, kept: list[str], *, reasons: bool) -> DataFrame:
    """The `kept` columns, then each row's score and decision. Executors need no access to the bundle's folder."""
    shipped = rows.sparkSession.sparkContext.broadcast(contents)
    added = from_arrow_schema(decided_schema(reasons=reasons, beside=kept))
    schema = StructType([rows.schema[name] for name in kept] + added.fields)
    names = schema.names
    read = list(dict.fromkeys(kept + column_labels(contents.columns, rows.columns)))

    def score_all(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        bundle = Bundle(shipped.value, threads=1)  # Spark runs a task on each core already
        for batch in batches:
            raw = batch.rename_columns(read)
            decided = bundle.decide(raw, reasons=reasons)
            yield from pa.table([*raw.select(kept).columns, *decided.columns], names=names).to_batches()

    # Spark would read a dot in a name as a path into a struct.
    plain = rows.select(*(named(name).alias(f"c{i}") for i, name in enumerate(read)))
    return plain.mapInArrow(score_all, schema)


def score(
    spark: SparkSession, contents: Contents, source: Source, output: Location, *, reasons: bool
) -> None:
    """Spark keeps no row order, so with no id the scores are written beside all of the source's columns."""
    id_column = contents.manifest["id_column"]
    scratch = output.parent / f"scratch-{uuid.uuid4().hex}.parquet"
    try:
        rows = read_source(spark, source, scratch)
        rows = scored(rows, contents, [id_column] if id_column else source.names, reasons=reasons)
        writer = (
            rows.write.format("delta")
            .mode("overwrite")
            .options(overwriteSchema="true", userMetadata=_OUR_MARK)
        )
        if any(re.search(r"[ ,;{}()\n\t=]", name) for name in rows.columns):  # or Delta refuses the name
            writer = writer.option("delta.columnMapping.mode", "name")
        writer.save(spark_uri(output))
        source.require_unchanged()
    finally:
        scratch.delete()


def check_output(output: Location) -> None:
    if format_of(output.name):
        raise InputError(
            f"This job writes a Delta table, so {output} must name a folder. `tabfraud score` writes files."
        )
    if output.files():
        earlier = Source.open(output.uri) if is_delta(output) else None
        if not earlier or not any(
            commit.get("userMetadata") == _OUR_MARK for commit in earlier.delta.history()
        ):
            raise InputError(f"{output} exists and is not a Delta table of scores. Name a new folder.")


def main(arguments: argparse.Namespace) -> None:
    contents, output = Contents.read(Location(arguments.bundle)), Location(arguments.output)
    source = Source.open(arguments.input, arguments.encoding)
    columns_to_read(Bundle(contents), source, output)
    check_output(output)
    with spark_session(Resources(), [source.location, output]) as spark, blaming_changes(source):
        score(spark, contents, source, output, reasons=arguments.reasons)
    say("note", f"Scores: {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="a model bundle, such as WORKDIR/model")
    parser.add_argument("input", help="a Delta table, Parquet or CSV")
    parser.add_argument("-o", "--output", required=True, help="the folder of a Delta table")
    parser.add_argument("--reasons", action="store_true", help="add the features that raised each score most")
    parser.add_argument("--encoding", default="utf-8", help="of a CSV input, such as cp1252")
    with exit_on_fault(partial(say, "error")):
        main(parser.parse_args())
