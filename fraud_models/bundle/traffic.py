"""Samples of all traffic, labelled or not, from the tables."""

import math
from collections.abc import Iterator, Sequence

import pyarrow as pa

from fraud_models.workdir.rows import Rows, count, scan_file
from fraud_models.workdir.tables import Tables


def sample_traffic(
    tables: Tables, split: str, n_rows: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """About `n_rows` rows, or all. Rows are stored in random order, so each table's first ones are a sample."""
    rows = Rows("all", split)
    share = min(n_rows / count(tables, rows), 1)
    for table in rows.parts():
        n_left = math.ceil(share * count(tables, rows, table))
        for batch in (
            b for file in tables.files(table, split) for b in scan_file(file, table, rows, columns)
        ):
            yield batch.slice(0, n_left)
            n_left -= len(batch)
            if n_left <= 0:
                break
