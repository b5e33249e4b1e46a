"""Gives every training and validation row a label, hard or soft, and a weight, and saves them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraud_models.data.tables.rows import Rows, Subset, count, scan_file, targets_file, to_batch
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.soft_labels.imputer import Examples, Imputer
from fraud_models.learners.soft_labels.rows import MAX_CELLS, Imputing
from fraud_models.storage.arrays import dump_array

_STOPPING_SHARE = 0.15
KNOWN_WEIGHT = 4.0  # of a blocked row whose label is known, against one whose label is estimated


def impute(tables: Tables, work: Imputing, *, n_threads: int) -> None:
    periods = [work.train, *([replace(work.train, period=work.valid)] if work.valid else [])]
    samples = [_sample(tables, rows, work) for rows in periods]
    train, valid = samples if work.valid else _held_apart(samples[0], work.seed)
    imputer = None
    if (train.flagged & ~np.isnan(train.label) & (train.stands_for > 0)).any():
        imputer = Imputer.fit(train, valid, decided=work.flag != "cg", seed=work.seed, n_threads=n_threads)

    files = {}
    for rows, sample in zip(periods, samples, strict=True):
        soft_weight = _soft_weight(sample) if work.flag != "cg" else 1.0
        for table in rows.parts():
            for index in range(len(tables.files(table, rows.period))):
                parts = [np.empty((0, 2))]
                for stored, examples in _read(tables, rows, table, index, work):
                    parts.append(_targets(stored, examples, work, imputer, soft_weight))
                files[targets_file(table, rows.period, index)] = dump_array(np.concatenate(parts))
    work.stage(tables).commit(files, coefficients=imputer and imputer.coefficients.tolist())


def _held_apart(sample: Examples, seed: int) -> tuple[Examples, Examples]:
    """With no validation period, random rows stop the teachers."""
    stopping = Subset.draws(sample.key, seed + 2**29) < _STOPPING_SHARE
    return sample[~stopping], sample[stopping]


def _read(
    tables: Tables, rows: Rows, table: str, index: int, work: Imputing
) -> Iterator[tuple[pa.RecordBatch, Examples]]:
    columns = [*tables.columns, "_blocked", "_mature", "_time"]
    for stored in scan_file(tables, replace(rows, weighted=True), table, index, columns):
        batch = to_batch(tables, stored)
        # A study's subset stands for the rows that it drops, but here those are simply absent.
        weight = batch.weight * (rows.subset.share if rows.subset and table == "cg" else 1)
        flagged, stands_for = np.full(len(batch), table == "cg"), np.ones(len(batch))
        if work.flag != "cg":
            blocked = stored["_blocked"].to_numpy(zero_copy_only=False)
            flagged = blocked if work.flag == "decision" else ~(weight <= 1)  # an unlabelled row's is NaN
            stands_for = weight - 1
        key, time = stored["_key"].to_numpy(), stored["_time"].cast(pa.int64()).fill_null(0).to_numpy()
        yield (
            stored,
            Examples(
                batch.numbers,
                batch.categories,
                key,
                time,
                batch.label,
                flagged,
                np.ones(len(batch)),
                stands_for,
            ),
        )


def _sample(tables: Tables, rows: Rows, work: Imputing) -> Examples:
    """Beyond MAX_CELLS, plain genuine rows are thinned first, and flagged rows with a label last."""
    n_rows = MAX_CELLS / 3 / len(tables.columns)
    n_telling = count(tables, rows, "unlabelled") + count(tables, rows.with_label(1))
    shares = np.minimum(
        n_rows / np.maximum([count(tables, rows), n_telling, count(tables, rows, "cg")], 1), 1
    )
    parts = []
    for table in rows.parts():
        for index in range(len(tables.files(table, rows.period))):
            for stored, each in _read(tables, rows, table, index, work):
                known = each.flagged & ~np.isnan(each.label) & (table == "cg")
                share = np.select([known, each.label != 0], [shares[2], shares[1]], shares[0])
                kept = stored["_mature"].to_numpy(zero_copy_only=False) & (
                    Subset.draws(each.key, work.seed + 2**30) <= share
                )
                parts.append(vars(replace(each, share=share)[kept]).values())
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _known_weight(examples: Examples) -> np.ndarray:
    return np.minimum(1 + examples.stands_for, np.where(examples.flagged, KNOWN_WEIGHT, np.inf))


def _soft_weight(sample: Examples) -> float:
    """Estimated rows give up the weight that known ones gain, so that blocked traffic keeps its share."""
    unknown = np.isnan(sample.label)
    gained = np.sum(((_known_weight(sample) - 1) / sample.share)[sample.flagged & ~unknown])
    return max(1 - gained / max(np.sum(1 / sample.share[sample.flagged & unknown]), 1), 0)


def _targets(
    stored: pa.RecordBatch, examples: Examples, work: Imputing, imputer: Imputer | None, soft_weight: float
) -> np.ndarray:
    """[B, 2]: labels and weights. A row that is too young, or allowed and yet unlabelled, weighs nothing."""
    unknown, decided = np.isnan(examples.label), work.flag != "cg"
    label = np.nan_to_num(examples.label)
    weight = np.where(unknown, 0, _known_weight(examples) if decided else 1.0)
    hidden = unknown & stored["_mature"].to_numpy(zero_copy_only=False) & (examples.flagged | (not decided))
    if imputer and hidden.any():
        label[hidden], weight[hidden] = imputer.probability(examples[hidden]), soft_weight
    return np.column_stack([label, weight])
