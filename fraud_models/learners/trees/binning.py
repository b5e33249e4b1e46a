"""Streams rows of the tables into LightGBM's binned form, one or two bytes a cell."""

from collections.abc import Iterator
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import READ_ROWS, Rows, batches, count, read_columns
from fraud_models.data.tables.shuffle import Shuffled, rebatch
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.trees.space import MAX_BINS, Space

_PARAMETERS = {"feature_pre_filter": False, "verbosity": -1}  # or trials could not vary min_data_in_leaf
ROWS_FOR_BINS = 100_000


@dataclass(frozen=True)
class Binned:
    train: lgb.Dataset
    valid: lgb.Dataset
    space: Space


class _Stream(lgb.Sequence):
    """Given ready bins, LightGBM asks for consecutive slices only."""

    batch_size = READ_ROWS

    def __init__(self, rows: Iterator[Batch], n_rows: int) -> None:
        self._batches, self._n_rows = rebatch(rows, self.batch_size), n_rows

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, rows: int | slice | list[int]) -> np.ndarray:
        return next(self._batches).matrix()


def bin_rows(tables: Tables, train: Rows, valid: Rows, *, n_threads: int, space: Space = "paper") -> Binned:
    parameters = {**_PARAMETERS, "max_bin": MAX_BINS[space], "num_threads": n_threads}
    sample = next(Shuffled(tables, train, seed=0).epoch(0, ROWS_FOR_BINS))
    categorical = list(range(len(tables.transform.numerical), len(tables.transform.columns)))
    bins = lgb.Dataset(sample.matrix(), categorical_feature=categorical, params=parameters).construct()

    def dataset(rows: Rows) -> lgb.Dataset:
        columns = read_columns(tables, rows)
        return lgb.Dataset(
            _Stream(batches(tables, rows), count(tables, rows)),
            columns["label"].to_numpy(),
            weight=columns["weight"].to_numpy() if rows.weighted else None,
            reference=bins,
            categorical_feature=categorical,
            params=parameters,
        ).construct()

    return Binned(dataset(train), dataset(valid), space)
