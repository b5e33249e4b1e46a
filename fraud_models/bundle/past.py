"""Opens the past that a bundle scores with: a store, or a user's tables."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fraud_models.bundle.deriving import Past
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.raw import raw_batches
from fraud_models.data.features.transform import column_labels
from fraud_models.data.history.settings import History
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError


def open_past(contents: Contents, address: str | None, table: Any, outcomes: Any) -> Past | None:
    """None for a model without history, whatever is given. Only a model with history imports Numba."""
    history, span = contents.derivation.history, contents.derivation.span
    if not (history and span):
        return None
    if table is None:
        from fraud_models.data.history.store import Store

        if outcomes is not None:
            raise InputError("An outcomes table goes with a history table. Give both, or neither.")
        return Store(history, address, until=span.until) if address else None
    from fraud_models.data.history.replay import HistoryTable

    check_outcomes(history, outcomes is not None)
    listed = _batches(outcomes, history.outcome_columns, "outcomes") if history.known_at else iter(())
    return HistoryTable(history, span, _batches(table, history.log_columns, "history"), listed)


def check_outcomes(history: History, given: bool) -> None:
    if history.known_at and not given:
        raise InputError(
            "This model's labels came from an outcomes table, so its history needs that table too: "
            "`--outcomes TABLE`, or `outcomes=` in Python."
        )
    if given and not history.known_at:
        raise InputError(
            "This model was trained without an outcomes table. Give its labels in the history table."
        )


def labels_in(source: Source, names: list[str], what: str) -> list[Any]:
    try:
        return column_labels(names, source.schema.names)
    except InputError as error:
        raise InputError(
            f"In the {what} table: {error}".replace(" Add it, even if it is empty.", "")
        ) from None


def _batches(table: Any, names: list[str], what: str) -> Iterator[pa.RecordBatch]:
    source = Source.open(os.fspath(table)) if isinstance(table, str | os.PathLike) else table
    for part in source.batches(labels_in(source, names, what)) if isinstance(source, Source) else [table]:
        yield from raw_batches(part, names)
