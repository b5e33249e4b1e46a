"""Chosen rows of the tables, streamed in a fixed order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraud_models.config.models import RowSet
from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import MISSING_CODE
from fraud_models.data.tables.tables import Period, Tables, splits_of
from fraud_models.storage.arrays import load_array

READ_ROWS = 16_384

# Each set's tables, with the one label that is taken from a table, or None for all of its rows.
_PARTS: dict[RowSet, dict[str, int | None]] = {
    "cg": {"cg": None},
    "labelled": {"cg": None, "no_cg": None},
    "cg_plus_frauds": {"cg": None, "no_cg": 1},
    "all": {"cg": None, "no_cg": None, "unlabelled": None},
}
_DESCRIBED = {
    "cg": "CG",
    "labelled": "CG + no-CG",
    "cg_plus_frauds": "CG + no-CG frauds",
    "all": "all traffic",
}


@dataclass(frozen=True)
class Subset:
    """A random share of the Control Group. For one seed, a smaller share lies inside a larger one."""

    share: float
    seed: int

    def keeps(self, keys: np.ndarray) -> np.ndarray:
        return self.draws(keys, self.seed) < self.share

    @staticmethod
    def draws(keys: np.ndarray, seed: int) -> np.ndarray:
        """For each key, a number from 0 to 1 that the seed fixes."""
        mixed = keys.view(np.uint64) ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's multipliers
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(factor)
        return mixed / 2.0**64


@dataclass(frozen=True)
class Rows:
    name: RowSet
    period: Period
    weighted: bool = False
    subset: Subset | None = None
    label: int | None = None  # only the rows with this label
    imputed: str | None = None  # the stage whose labels, some of them soft, and weights replace the tables'

    @property
    def described(self) -> str:
        return _DESCRIBED[self.name] + (
            ", soft labels" if self.imputed else ", weighted" if self.weighted else ""
        )

    def with_label(self, label: int) -> "Rows":
        """Known labels only."""
        return replace(self, label=label, imputed=None)

    def parts(self) -> dict[str, int | None]:
        if self.label is None:
            return _PARTS[self.name]
        return {
            table: self.label
            for table, label in _PARTS[self.name].items()
            if table != "unlabelled" and label in (None, self.label)
        }


def targets_file(table: str, period: Period, index: int) -> str:
    return f"{table}-{splits_of(period)[0]}-{index}.npy"


def scan_file(
    tables: Tables, rows: Rows, table: str, index: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """The chosen rows of one of a table's files, with `label` and the `weight` that they count for."""
    file, label = tables.files(table, rows.period)[index], rows.parts()[table]
    subset = rows.subset if table == "cg" else None
    splits = None if file.first == file.last else pa.array(splits_of(rows.period))
    if rows.imputed:
        targets = load_array(tables.work_stage(rows.imputed).read(targets_file(table, rows.period, index)))
    with pq.ParquetFile(file.location.path, filesystem=file.location.fs) as reader:
        wanted = list(dict.fromkeys(["_key", "label", "weight", *columns]))
        for batch in reader.iter_batches(
            READ_ROWS, columns=wanted + ["split"] * bool(splits), use_threads=False
        ):
            if splits:
                batch = batch.filter(pc.is_in(batch["split"], splits))
                batch = batch.select([name for name in wanted if name in batch.schema.names])
            if label is not None:
                batch = batch.filter(batch["label"].to_numpy(zero_copy_only=False) == label)
            if subset:
                batch = batch.filter(subset.keeps(batch["_key"].to_numpy()))
            weight = np.ones(len(batch))
            if rows.imputed:
                (soft, weight), targets = targets[: len(batch)].T, targets[len(batch) :]
                batch = _with_column(batch, "label", soft)
            elif rows.weighted:
                # The rows that a subset keeps also stand for those that it drops.
                weight = batch["weight"].to_numpy(zero_copy_only=False) / (subset.share if subset else 1)
            if len(batch):
                yield _with_column(batch, "weight", weight)


def _with_column(batch: pa.RecordBatch, name: str, values: np.ndarray) -> pa.RecordBatch:
    return batch.set_column(batch.schema.get_field_index(name), name, pa.array(values))


def scan_table(tables: Tables, rows: Rows, table: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    for index in range(len(tables.files(table, rows.period))):
        yield from scan_file(tables, rows, table, index, columns)


def scan(tables: Tables, rows: Rows, columns: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    for table in rows.parts():
        yield from scan_table(tables, rows, table, columns)


def read_columns(tables: Tables, rows: Rows, columns: Sequence[str] = ()) -> pa.Table:
    """A few narrow columns, held whole. Features are only ever streamed."""
    return pa.Table.from_batches(scan(tables, rows, columns))


def count(tables: Tables, rows: Rows, table: str | None = None) -> int:
    """How many rows there are, in all or from one table."""
    if table is None:
        return sum(count(tables, rows, table) for table in rows.parts())
    if table == "cg" and rows.subset:
        return sum(map(len, scan_table(tables, replace(rows, imputed=None), table, ())))
    n_rows, n_frauds = tables.count(table, rows.period), tables.count(table, rows.period, "frauds")
    return {None: n_rows, 1: n_frauds, 0: n_rows - n_frauds}[rows.parts()[table]]


def has_both_classes(tables: Tables, rows: Rows) -> bool:
    return all(count(tables, rows.with_label(label)) for label in (0, 1))


def to_batch(tables: Tables, stored: pa.RecordBatch) -> Batch:
    """A file that was written before a column had values lacks that column."""

    def matrix(columns: list[str], dtype: type, missing: float = np.nan) -> np.ndarray:
        values: np.ndarray = np.empty((len(columns), len(stored)), dtype)
        for row, column in zip(values, columns, strict=True):
            row[:] = stored[column].to_numpy(zero_copy_only=False) if column in present else missing
        return np.ascontiguousarray(values.T)

    transform, present = tables.stored_transform, set(stored.schema.names)
    batch = Batch(
        numbers=matrix([feature.column for feature in transform.numerical], np.float32),
        categories=matrix([feature.column for feature in transform.categorical], np.int32, MISSING_CODE),
        label=matrix(["label"], np.float32)[:, 0],
        weight=matrix(["weight"], np.float32)[:, 0],
    )
    return tables.recoder(batch) if tables.recoder else batch


def batches(tables: Tables, rows: Rows) -> Iterator[Batch]:
    return (to_batch(tables, stored) for stored in scan(tables, rows, tables.columns))
