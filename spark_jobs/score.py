"""Scores a table of any size with a model bundle, into a Delta table."""

import argparse
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.deriving import Past
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.past import check_outcomes, labels_in, open_past
from fraud_models.bundle.score_table import check_apart, columns_to_read
from fraud_models.config.schema import Resources
from fraud_models.data.features.transform import column_labels
from fraud_models.data.sources.source import Source, format_of
from fraud_models.errors import InputError, exit_on_fault, showing_history_warnings
from fraud_models.progress import say
from fraud_models.storage.delta import is_delta
from fraud_models.storage.location import Location
from spark_jobs.history_table import Log, Measured
from spark_jobs.read import (
    blaming_changes,
    cells_in,
    named,
    read_source,
    require_unchanged,
    scratch_folder,
    spark_uri,
)
from spark_jobs.session import spark_session

_OUR_MARK = "tabfraud scores"  # on our commits, so that no one else's table is ever replaced


def scored(
    rows: DataFrame, contents: Contents, kept: list[str], *, reasons: bool, past: Log | Past | None = None
) -> DataFrame:
    """The `kept` columns, then each row's score and decision. Executors need no access to the bundle's folder.

    A model with history reads its `past` from a log, or from a store that the executors can reach.
    """
    shipped = rows.sparkSession.sparkContext.broadcast(contents)
    model = Bundle(contents)
    added = from_arrow_schema(model.decided_schema(reasons=reasons, beside=kept))
    schema = StructType([rows.schema[name] for name in kept] + added.fields)
    names = schema.names
    read = list(dict.fromkeys(kept + column_labels(contents.columns, rows.columns)))

    # Spark would read a dot in a name as a path into a struct.
    plain = rows.select(*(named(name).alias(f"c{i}") for i, name in enumerate(read)))
    lookups, store = model.deriving.lookups, None if isinstance(past, Log) else past
    if is_measured := isinstance(past, Log) and bool(lookups):
        plain = past.measuring(plain, read, lookups)

    def score_all(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        measured = Measured()
        # Spark runs a task on each core already.
        bundle = Bundle(shipped.value, threads=1, past=measured if is_measured else store)
        for batch in batches:
            raw, measured.rest = batch.select(range(len(read))).rename_columns(read), batch
            decided = bundle.decide(raw, reasons=reasons)
            yield from pa.table([*raw.select(kept).columns, *decided.columns], names=names).to_batches()

    return plain.mapInArrow(score_all, schema)


def score(
    spark: SparkSession,
    contents: Contents,
    source: Source,
    output: Location,
    *,
    reasons: bool,
    store: Past | None = None,
    log: Sequence[Source] = (),
) -> None:
    """Spark keeps no row order, so with no id the scores are written beside all of the source's columns.

    `log` is a history table, and any outcomes table.
    """
    id_column, derivation = contents.manifest["id_column"], contents.derivation
    with scratch_folder(spark, output.parent / f"scratch-{uuid.uuid4().hex}") as scratch:
        rows, *tables = (
            read_source(spark, each, scratch / f"{i}.parquet") for i, each in enumerate([source, *log])
        )
        past = Log.of(derivation, *tables) if tables else store
        rows = scored(rows, contents, [id_column] if id_column else source.names, reasons=reasons, past=past)
        writer = (
            rows.write.format("delta")
            .mode("overwrite")
            .options(overwriteSchema="true", userMetadata=_OUR_MARK)
        )
        if any(re.search(r"[ ,;{}()\n\t=]", name) for name in rows.columns):  # or Delta refuses the name
            writer = writer.option("delta.columnMapping.mode", "name")
        writer.save(spark_uri(output))
        require_unchanged(source, *log)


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


def _past(
    contents: Contents, arguments: argparse.Namespace, output: Location
) -> tuple[list[Source], Past | None]:
    """The tables to read history from, or else the store."""
    history, address = contents.derivation.history, contents.store_address(Location(arguments.bundle))
    if not (history and arguments.history):
        return [], open_past(contents, address, None, arguments.outcomes)
    check_outcomes(history, bool(arguments.outcomes))
    log = [Source.open(each, arguments.encoding) for each in (arguments.history, arguments.outcomes) if each]
    for table, names, what in zip(
        log, (history.log_columns, history.outcome_columns), ("history", "outcomes"), strict=False
    ):
        check_apart(table.location, output)
        labels_in(table, names, what)
    return log, None


def main(arguments: argparse.Namespace) -> None:
    contents, output = Contents.read(Location(arguments.bundle)), Location(arguments.output)
    source = Source.open(arguments.input, arguments.encoding)
    columns_to_read(Bundle(contents), source, output)
    check_output(output)
    log, store = _past(contents, arguments, output)
    with (
        spark_session(
            Resources(), [output, *(each.location for each in (source, *log))], cells_in(source, *log)
        ) as spark,
        blaming_changes(source, *log),
        showing_history_warnings(partial(say, "warning")),
    ):
        score(spark, contents, source, output, reasons=arguments.reasons, store=store, log=log)
    say("note", f"Scores: {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="a model bundle, such as WORKDIR/model")
    parser.add_argument("input", help="a Delta table, Parquet or CSV")
    parser.add_argument("-o", "--output", required=True, help="the folder of a Delta table")
    parser.add_argument("--reasons", action="store_true", help="add the features that raised each score most")
    parser.add_argument("--history", metavar="TABLE", help="the log, with labels, to read history from")
    parser.add_argument("--outcomes", metavar="TABLE", help="with --history: the log's outcomes table")
    parser.add_argument("--encoding", default="utf-8", help="of a CSV input, such as cp1252")
    with exit_on_fault(partial(say, "error")):
        main(parser.parse_args())
