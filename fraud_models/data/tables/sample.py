"""Samples of all traffic, labelled or not, from the tables."""

from collections.abc import Iterator, Sequence
from itertools import product

import pyarrow as pa

from fraud_models.data.tables.rows import Rows, count, scan_table
from fraud_models.data.tables.tables import TABLES, Tables


def sample_traffic(
    tables: Tables, splits: Sequence[str], n_rows: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """About `n_rows` rows, or all: those with the lowest keys, which are random, and stored first."""
    each = [Rows("all", split) for split in splits]
    share = n_rows / max(sum(count(tables, rows) for rows in each), 1)
    highest = min(int((share - 0.5) * 2**64), 2**63 - 1)
    for rows, table in product(each, TABLES):
        for batch in scan_table(tables, rows, table, columns):
            if n_kept := int(batch["_key"].to_numpy().searchsorted(highest, "right")):
                yield batch.slice(0, n_kept)
            if n_kept < len(batch):
                break
