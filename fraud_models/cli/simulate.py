"""Writes simulated tables. True labels go to a file of their own, where they cannot become a feature."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain

import pyarrow as pa

from fraud_models.cli.terminal import show
from fraud_models.config.load import load_config
from fraud_models.data.sources.output import table_writer
from fraud_models.errors import InputError
from fraud_models.simulator.labelled_table import TRUTH, biased_table
from fraud_models.simulator.payment_log import payment_log
from fraud_models.simulator.traffic import Traffic, simulate
from fraud_models.storage.location import Location


def write_traffic(traffic: Traffic, output: str, truth: str | None) -> None:
    _write(simulate(traffic), "txn", output, truth)


def write_log(traffic: Traffic, output: str, truth: str | None) -> None:
    """Only the rows, the days and the seed of `traffic` count."""
    if traffic.n_rows < 1000:
        raise InputError("A raw log needs at least 1,000 rows.")
    _write(payment_log(traffic.n_rows, traffic.n_days, traffic.seed).to_batches(), "txn", output, truth)


def write_overlay(
    config_file: str, since: str | None, rates: Traffic, output: str, truth: str | None
) -> None:
    data = load_config(config_file).data
    if data.source in (Location(path).uri for path in (output, truth) if path):
        raise InputError(f"The output would replace the source, {data.source}. Give it another name.")
    _write(biased_table(data, since, rates).to_batches(), data.id, output, truth)


def _write(batches: Iterable[pa.RecordBatch], id_column: str | None, output: str, truth: str | None) -> None:
    batches = iter(batches)
    first, n_rows = next(batches), 0
    files = {Location(output): [name for name in first.schema.names if name != TRUTH]}
    if truth:
        if Location(truth) in files:
            raise InputError("--truth needs a file of its own.")
        files[Location(truth)] = [id_column, TRUTH] if id_column else [TRUTH]
    with ExitStack() as stack:
        writers = {
            file: stack.enter_context(table_writer(file, first.select(c).schema)) for file, c in files.items()
        }
        for batch in chain([first], batches):
            n_rows += len(batch)
            for file, write in writers.items():
                write(batch.select(files[file]))
    show(f"Simulated {n_rows:,} rows: {Location(output)}")
