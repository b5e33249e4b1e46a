"""Reads the payments and outcomes that a caller records, and hands them to the store."""

import math
import time as clock
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fraud_models.data.features.clock import read_time
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.features.transform import column_labels
from fraud_models.data.history.measures import FRAUD, GENUINE, PRESUMED_GENUINE
from fraud_models.data.history.settings import History, meaning_of
from fraud_models.data.history.store import Record, Store
from fraud_models.errors import InputError


@dataclass(frozen=True)
class Recorder:
    store: Store

    @staticmethod
    def of(past: object) -> "Recorder":
        if not isinstance(past, Store):
            raise InputError(
                "This model has no store to record in. Open it with `load_bundle`, without a history table."
            )
        return Recorder(past)

    def payment(self, row: Mapping[str, Any]) -> bool:
        history = self.store.history
        row = _named(row, [*history.columns, *filter(None, [history.id]), *history.flags])
        time, amount, keys = history.payment(row)
        flags = (meaning_of(row[name], words, name) == 1 for name, words in history.flags.items())
        presumed = history.presumes_genuine and history.was_paid(*flags)
        entity = history.hasher.value(row.get(history.entity), history.entity) if history.entity else NO_HASH
        record = Record(
            time, amount, keys, entity, [history.after_delay(int(time), PRESUMED_GENUINE)] if presumed else []
        )
        return self.store.record(history.identity(_id_hash(history, row), time, amount, keys), record)

    def outcome(self, payment: Any, is_fraud: Any, known_at: Any) -> bool:
        history = self.store.history
        if not isinstance(is_fraud, Real | np.bool_) or is_fraud not in (0, 1):
            raise InputError(f"is_fraud must be True or False, got {is_fraud!r}.")
        if not isinstance(payment, Mapping) and np.ndim(payment):
            raise _not_one(payment)
        if history.distinct_ids and history.id:
            identity = _id_hash(
                history,
                _named(payment, [history.id]) if isinstance(payment, Mapping) else {history.id: payment},
            )
        elif isinstance(payment, Mapping):
            row = _named(payment, [*history.columns, *filter(None, [history.id])])
            identity = history.identity(_id_hash(history, row), *history.payment(row))
        else:
            raise InputError(
                "This model's payments have no distinct ids, so give the payment itself, as a dict."
            )
        time = read_time(known_at, history.time_format, "known_at") if history.known_at else math.nan
        time = clock.time_ns() // 1000 if math.isnan(time) else time
        return self.store.record(identity, Record(told=[4 * int(time) + (FRAUD if is_fraud else GENUINE)]))


def _named(row: Mapping[str, Any], names: list[str]) -> Mapping[str, Any]:
    if not isinstance(row, Mapping):
        raise _not_one(row)
    if all(name in row for name in names):
        return row
    return {**row, **{name: row[label] for name, label in zip(names, column_labels(names, row), strict=True)}}


def _not_one(given: object) -> InputError:
    return InputError(f"Record one payment at a time, as a dict. This is a {type(given).__name__}.")


def _id_hash(history: History, row: Mapping[str, Any]) -> int:
    if not history.id:
        return NO_HASH
    if (found := history.id_hasher.value(row[history.id], history.id)) == NO_HASH:
        raise history.no_id()
    return found
