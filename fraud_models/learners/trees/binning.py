"""Streams rows of the tables into LightGBM's binned form, one or two bytes a cell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import lightgbm as lgb
import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import NO_VALUES, TERMS, ValueTable
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.tables.rows import READ_ROWS, Rows, batches, count, read_columns
from fraud_models.data.tables.shuffle import genuine_share, rebatch, thinned
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.trees.space import MAX_BINS, WHOLE_ROWS, Space

_PARAMETERS = {"feature_pre_filter": False, "verbosity": -1}  # or trials could not vary min_data_in_leaf
ROWS_FOR_BINS = 100_000


@dataclass(frozen=True)
class Binned:
    train: lgb.Dataset
    valid: lgb.Dataset | None
    space: Space
    values: ValueTable = NO_VALUES  # whose terms follow the numbers

    def with_held_out(self) -> "Binned":
        """Every fifth training row of each class becomes a validation row."""
        held_out = np.zeros(self.train.num_data(), bool)
        held_out[np.argsort(np.asarray(self.train.get_label()), kind="stable")[::5]] = True
        train, valid = (self.train.subset(np.flatnonzero(side).tolist()) for side in (~held_out, held_out))
        return replace(self, train=train.construct(), valid=valid.construct())


class _Stream(lgb.Sequence):
    """Given ready bins, LightGBM asks for consecutive slices only."""

    batch_size = READ_ROWS

    def __init__(self, rows: Iterator[Batch], n_rows: int) -> None:
        self._batches, self._n_rows = rebatch(rows, self.batch_size), n_rows

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, rows: int | slice | list[int]) -> np.ndarray:
        return next(self._batches).matrix()


def bin_rows(
    tables: Tables,
    train: Rows,
    valid: Rows | None,
    *,
    n_threads: int,
    space: Space = "paper",
    values: ValueTable = NO_VALUES,
) -> Binned:
    parameters = {**_PARAMETERS, "max_bin": MAX_BINS[space], "num_threads": n_threads}
    sample = values.extended(sample_for_bins(tables, train), own=True)
    names = _feature_names(tables.transform, values)
    categorical = list(range(sample.numbers.shape[1], len(names)))
    bins = lgb.Dataset(sample.matrix(), categorical_feature=categorical, params=parameters).construct()

    def dataset(rows: Rows) -> lgb.Dataset:
        share = genuine_share(tables, rows, WHOLE_ROWS[space])
        (kept,) = thinned([_without_features(tables, rows)], share, [0])  # the same draws as the stream's
        stream = thinned(batches(tables, rows), share, [0])
        return lgb.Dataset(
            _Stream((values.extended(each, own=rows is train) for each in stream), len(kept)),
            kept.label,
            weight=kept.weight if rows.weighted or share < 1 else None,
            reference=bins,
            feature_name=names,
            categorical_feature=categorical,
            params=parameters,
        ).construct()

    return Binned(dataset(train), dataset(valid) if valid else None, space, values)


def _without_features(tables: Tables, rows: Rows) -> Batch:
    columns = read_columns(tables, rows)
    label, weight = (columns[name].to_numpy().astype(np.float32) for name in ("label", "weight"))
    return Batch(np.empty((len(label), 0), np.float32), np.empty((len(label), 0), np.int32), label, weight)


def _feature_names(transform: FeatureTransform, values: ValueTable) -> list[str]:
    """The user's, but for the characters that LightGBM refuses. If that makes two alike, those of the tables."""

    def with_terms(names: list[str]) -> list[str]:
        described = ["+".join(names[i] for i in each) for each in values.described]
        terms = [f"{name}.{term}" for name in described for term in TERMS]
        return names[: len(transform.numerical)] + terms + names[len(transform.numerical) :]

    names = with_terms([re.sub(r'[\s\x00-\x1f",:\[\]{}]', "_", name) for name in transform.names])
    return names if all(names) and len(set(names)) == len(names) else with_terms(transform.columns)


def sample_for_bins(tables: Tables, rows: Rows) -> Batch:
    """Chosen by position, so it does not depend on how the rows are cut into files."""
    chosen = np.zeros(count(tables, rows), bool)
    chosen[np.random.default_rng([0, 0, 0]).permutation(len(chosen))[:ROWS_FOR_BINS]] = True
    parts = []
    for batch in batches(tables, rows):
        parts.append(batch[chosen[: len(batch)]])
        chosen = chosen[len(batch) :]
    return Batch.concatenate(parts)
