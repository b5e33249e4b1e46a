"""A trained model's scores on the validation and test rows, kept in its stage."""

from collections.abc import Iterator

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.tables.populations import choice_rows, evaluation_rows
from fraud_models.data.tables.rows import Rows, batches
from fraud_models.data.tables.tables import Tables
from fraud_models.storage.arrays import dump_array, load_array
from fraud_models.storage.stage import Stage


def scored_rows(tables: Tables) -> dict[str, Rows]:
    return {"valid": choice_rows(tables), "test": evaluation_rows(tables, "test")}


def batches_to_score(tables: Tables) -> dict[str, Iterator[Batch]]:
    return {split: batches(tables, rows) for split, rows in scored_rows(tables).items()}


def score_files(margins: dict[str, list[np.ndarray]]) -> dict[str, bytes]:
    """From each split's log-odds, batch by batch."""
    return {f"{split}_scores.npy": dump_array(np.concatenate(parts)) for split, parts in margins.items()}


def read_scores(stage: Stage, split: str) -> np.ndarray:
    """In the order of `scored_rows`."""
    return load_array(stage.read(f"{split}_scores.npy"))
