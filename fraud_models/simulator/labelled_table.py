"""A user's fully labelled table, as it would look had a production system been blocking."""

from datetime import UTC

import numpy as np
import pandas as pd
import pyarrow as pa

from fraud_models.config.schema import Data
from fraud_models.config.spelling import normal_word, undeclared_label
from fraud_models.data.batch import feature_matrix
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.features.parsing import is_number
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.simulator.overlay import lay_bias
from fraud_models.simulator.traffic import Traffic

TRUTH = "true_fraud"
_ADDED = ("in_cg", "was_blocked", TRUTH)


def biased_table(data: Data, since: str | None, rates: Traffic) -> pa.Table:
    """Of `rates`, only the selection's settings count. The table is held in memory."""
    source = Source.open(data.source, data.encoding)
    source.require([*data.named_columns(), ("data.label", data.label)])
    if taken := set(_ADDED) & set(source.names):
        raise InputError(
            f"The table already has a column {min(taken)!r}, which the simulator adds. Rename it."
        )
    batches = [batch for batch in source.batches() if len(batch)]
    if not batches:
        raise InputError("The table has no rows.")
    rows = _in_time_order(pa.concat_batches(batches), data, since)
    label = _labels(rows[data.label], data)

    raw = rows.select(data.feature_columns(source.names))
    transform, _ = fit_transform(raw.slice(0, len(rows) // 10), data, typed=source.format != "csv")
    overlay = lay_bias(
        feature_matrix(*transform.apply(raw)),
        range(len(transform.numerical), len(transform.names)),
        label,
        block_rate=rates.block_rate,
        cg_rate=rates.cg_rate,
        hidden_signal=rates.hidden_signal,
        seed=rates.seed,
    )
    label, kept = label[overlay.first_row :], rows.slice(overlay.first_row)
    columns = {name: kept[name] for name in source.names} | {
        data.label: pa.array(label, mask=~overlay.labelled)
    }
    return pa.table(columns | dict(zip(_ADDED, (overlay.in_cg, overlay.blocked, label), strict=True)))


def _in_time_order(rows: pa.RecordBatch, data: Data, since: str | None) -> pa.RecordBatch:
    if not data.time:
        if since:
            raise InputError("--since needs data.time, the column that says when a row happened.")
        return rows
    column = rows[data.time]
    try:
        if is_number(column.type) and not since:
            return rows.sort_by(data.time)
        times = pd.to_datetime(column.cast(pa.string()).to_pandas(), format="ISO8601", utc=True)
        recent = times[times >= pd.Timestamp(since, tz=UTC)] if since else times
    except ValueError as error:
        raise InputError(f"The simulator needs ISO times in {data.time!r} and --since: {error}") from None
    return rows.take(recent.sort_values(kind="stable").index.to_numpy())


def _labels(column: pa.Array, data: Data) -> np.ndarray:
    encoded, meanings = column.cast(pa.string()).fill_null("").dictionary_encode(), data.label_values()
    for value in encoded.dictionary.to_pylist():
        if normal_word(value) not in meanings:
            raise InputError(undeclared_label(data.label, repr(value)))
        if meanings[normal_word(value)] is None:
            raise InputError(
                f"Bias can only be laid over a fully labelled table, but {data.label!r} holds {value!r}."
            )
    by_code = [meanings[normal_word(value)] for value in encoded.dictionary.to_pylist()]
    return np.array(by_code, np.int8)[encoded.indices.to_numpy()]
