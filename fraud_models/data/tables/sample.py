"""Samples of the tables that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import Rows, Subset, count, scan, scan_file, to_batch
from fraud_models.data.tables.tables import TABLES, Period, Tables

MAX_CELLS = 40_000_000


def sample_traffic(
    tables: Tables, period: Period, n_rows: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """About `n_rows` rows, labelled or not, or all: those with the lowest keys, which are random."""
    rows = Rows("all", period)
    share = n_rows / max(count(tables, rows), 1)
    highest = min(int((share - 0.5) * 2**64), 2**63 - 1)
    for table in TABLES:
        for index, file in enumerate(tables.files(table, period)):
            for batch in scan_file(tables, rows, table, index, columns):
                if len(kept := batch.filter(batch["_key"].to_numpy() <= highest)):
                    yield kept
                if len(kept) < len(batch) and file.first == file.last:  # such a file is in the keys' order
                    break


def traffic_batch(tables: Tables, period: Period, n_rows: int) -> Batch | None:
    """Such a sample, in an order that does not depend on which labels have arrived."""
    parts = list(sample_traffic(tables, period, n_rows, tables.columns))
    if not parts:
        return None
    order = np.argsort(np.concatenate([part["_key"] for part in parts]), kind="stable")
    return Batch.concatenate([to_batch(tables, part) for part in parts])[order]


def sample_labelled(tables: Tables, rows: Rows, seed: int, max_rows: int | None = None) -> Batch | None:
    """The rows, or None if there is none. Beyond MAX_CELLS, a random share of each class stands for all of it."""
    n_rows = np.array([count(tables, rows.with_label(label)) for label in (0, 1)])
    if not n_rows.any():
        return None
    most = min(MAX_CELLS / len(tables.columns), max_rows or np.inf)
    shares, parts = np.minimum(most / 2 / np.maximum(n_rows, 1), 1), []
    for stored in scan(tables, rows, tables.columns):
        batch, share = to_batch(tables, stored), shares[stored["label"].to_numpy()]
        kept = Subset.draws(stored["_key"].to_numpy(), seed) <= share
        parts.append(replace(batch, weight=(batch.weight / share).astype(np.float32))[kept])
    return Batch.concatenate(parts)
