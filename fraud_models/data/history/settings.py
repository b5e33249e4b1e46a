"""A model's history: its keys, the names of its features, and how payments and outcomes are read for it."""

import math
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from fraud_models.config import spelling
from fraud_models.config.schema import Data
from fraud_models.data.features.clock import SECOND, check_time_format, read_time, read_times
from fraud_models.data.features.fit import notation_of
from fraud_models.data.features.hashing import NO_HASH, Hasher
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.transform import as_column, as_float32
from fraud_models.data.history.measures import MEASURES, PRESUMED_GENUINE, UNKNOWN
from fraud_models.errors import InputError
from fraud_models.storage.layout import SALT
from fraud_models.storage.location import Location
from fraud_models.storage.stage import fingerprint

OUTCOMES = "_outcomes"  # the column, in Spark and in the tables, of a payment's coded outcomes
KEY_PREFIX = "_history_"
NO_OUTCOME = np.iinfo(np.int64).max
_LONG_AGO = -(2**55)  # when an open case, which has no time, counts as known


def key_column(position: int) -> str:
    """The column of a key's hashes."""
    return f"{KEY_PREFIX}{position}"


def salt_of(workdir: str) -> int:
    """The work directory's own, so that no one can tell which hash an id has without it."""
    if not (file := Location(workdir) / SALT).is_file():
        file.write_json(secrets.randbits(63))
    return file.read_json()


class Lookup(NamedTuple):
    """The past of the key at position `of`, for the value that a payment has at position `by`."""

    of: int
    by: int


class Payments(NamedTuple):
    """Arrays or, for a live row, lists."""

    time: Any  # float64 [B]
    amount: Any  # float64 [B], NaN where missing
    keys: Any  # int64 [B, K]


@dataclass(frozen=True)
class History:
    """All but the salt come from the `data` section."""

    keys: list[str]
    counterparties: list[str]
    salt: int
    time: str
    time_format: str | None
    amount: str | None
    id: str | None
    distinct_ids: bool
    entity: str | None
    notation: Notation
    label: str
    label_values: dict[str, int | None]
    delay: float | None  # in microseconds. None if it is not stated
    known_at: str | None
    presumes_genuine: bool
    flags: dict[str, dict[str, int | None]]  # the decision's column and the Control Group's, with their words

    @staticmethod
    def of(data: Data, workdir: str, salt: int | None = None) -> "History | None":
        if not (data.history and data.time):
            return None
        check_time_format(data.time_format)
        flags = {
            data.blocked: data.decision_values(),
            data.blocked and data.control_group: spelling.FLAG_VALUES,
        }
        return History(
            keys=list(data.history),
            counterparties=list(data.counterparties),
            salt=salt_of(workdir) if salt is None else salt,
            time=data.time,
            time_format=data.time_format,
            amount=data.amount,
            id=data.id,
            distinct_ids=bool(data.id) and data.duplicate_ids == "refuse",
            entity=data.entity,
            notation=notation_of(data),
            label=data.label,
            label_values=data.label_values(),
            delay=data.label_delay.total_seconds() * SECOND if data.states_delay else None,
            known_at=data.outcomes.known_at if data.outcomes else None,
            presumes_genuine=data.unlisted_is_genuine,
            flags={name: words for name, words in flags.items() if name and data.unlisted_is_genuine},
        )

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "History":
        return replace(History(**saved), notation=replace(Notation.from_json(saved["notation"]), fixed=True))

    @cached_property
    def signature(self) -> str:
        """Histories that have the same can share a store."""
        identity = self.id, self.distinct_ids
        return fingerprint(self.keys, self.salt, self.amount, identity, self.delay, bool(self.known_at))

    @property
    def prefix(self) -> str:
        """How the names of a store's sets begin, for every history of this work directory."""
        return f"tabfraud:{fingerprint(self.salt)[:8]}:"

    @property
    def uses_labels(self) -> bool:
        return self.delay is not None or self.known_at is not None

    @property
    def columns(self) -> list[str]:
        """Those of a payment that are read."""
        return list(dict.fromkeys([self.time, *self.keys, *filter(None, [self.amount])]))

    @property
    def log_columns(self) -> list[str]:
        """Those that are read of a history table."""
        label = self.label if self.uses_labels and not self.known_at else None
        return list(dict.fromkeys([*self.columns, *filter(None, [self.id, label]), *self.flags]))

    @property
    def outcome_columns(self) -> list[str]:
        return list(filter(None, [self.id, self.known_at, self.label]))

    @cached_property
    def lookups(self) -> list[Lookup]:
        sides = [self.keys.index(name) for name in self.counterparties]
        return [Lookup(i, i) for i in range(len(self.keys))] + list(map(Lookup, sides, sides[::-1]))

    def described(self, lookup: Lookup) -> str:
        return f"this {self.keys[lookup.by]}" + f" as the {self.keys[lookup.of]}" * (lookup.of != lookup.by)

    def names(self, lookup: Lookup) -> dict[str, int]:
        """Each of its features, with its place among the measures."""
        given = {"": True, "amounts": bool(self.amount), "labels": self.uses_labels}
        key = self.described(lookup)
        return {name.format(key=key): i for i, (name, needs) in enumerate(MEASURES.items()) if given[needs]}

    @cached_property
    def hasher(self) -> Hasher:
        return Hasher(self.notation, self.salt)

    @cached_property
    def id_hasher(self) -> Hasher:
        """A value in `data.missing`, such as 0, can still be an id."""
        return Hasher(Notation(), self.salt)

    def payments(self, raw: pa.RecordBatch) -> Payments:
        time = read_times(raw[self.time], self.time_format, self.time)
        if np.isnan(time).any():
            raise self._no_time()
        keys = np.column_stack([self.hasher.column(raw[name], name) for name in self.keys])
        return Payments(time, self.amounts(raw[self.amount] if self.amount else pa.nulls(len(raw))), keys)

    def amounts(self, column: pa.Array) -> np.ndarray:
        """Rounded as features are, so that an amount and its printed form count the same."""
        return as_float32(self.notation.numbers(column, str(self.amount))).astype(np.float64)

    def payment(self, row: Mapping[str, Any]) -> tuple[float, float, list[int]]:
        """What `payments` gives for one row."""
        if math.isnan(time := read_time(row[self.time], self.time_format, self.time)):
            raise self._no_time()
        amount = row[self.amount] if self.amount else math.nan
        if isinstance(amount, float | int) and not abs(amount) > 1e38 and not self.notation.missing:
            amount = float(np.float32(amount))
        else:
            amount = float(self.amounts(as_column([amount]))[0])
        return time, amount, [self.hasher.value(row[name], name) for name in self.keys]

    def id_hashes(self, raw: pa.RecordBatch, *, complete: bool = True) -> np.ndarray:
        found = self.id_hasher.column(raw[self.id], self.id) if self.id else np.zeros(len(raw), np.int64)
        if complete and self.id and (found == NO_HASH).any():
            raise self.no_id()
        return found

    def no_id(self) -> InputError:
        return InputError(
            f"Column {self.id!r} is empty in a row. Each payment needs its id, so that it counts once."
        )

    def identity(self, id_hash: int, time: float, amount: float, keys: Iterable[int]) -> int:
        """What a payment is known by: its id or, unless ids are distinct, all that is read of it."""
        if self.distinct_ids:
            return id_hash
        return xxh3_64_intdigest(repr((id_hash, time, amount, *keys)).encode(), self.salt) - 2**63

    def own_outcomes(self, raw: pa.RecordBatch, time: np.ndarray) -> np.ndarray:
        """The coded outcome that a source's row holds or implies, or NO_OUTCOME."""
        if self.presumes_genuine:
            flags = [_meanings(raw[name], words, name) == 1 for name, words in self.flags.items()]
            kinds = np.where(self.was_paid(*flags), PRESUMED_GENUINE, UNKNOWN)
        else:
            kinds = (
                self.kinds(raw[self.label]) if self.uses_labels and not self.known_at else np.array(UNKNOWN)
            )
        return np.where(kinds == UNKNOWN, NO_OUTCOME, self.after_delay(time.astype(np.int64), kinds))

    def listed_outcomes(self, raw: pa.RecordBatch) -> np.ndarray:
        """The coded outcomes of rows of an outcomes table."""
        assert self.known_at
        time = read_times(raw[self.known_at], self.time_format, self.known_at)
        kinds = self.kinds(raw[self.label] if self.label else pa.repeat("1", len(raw)))
        if (np.isnan(time) & (kinds != UNKNOWN)).any():
            raise InputError(
                f"Column {self.known_at!r} is empty beside a label. Each outcome needs its time."
            )
        return 4 * np.nan_to_num(time, nan=_LONG_AGO).astype(np.int64) + kinds

    def after_delay(self, time: Any, kind: Any) -> Any:
        """The coded outcome of a label that arrives once the delay has passed."""
        return 4 * (time + int(self.delay or 0)) + kind

    def kinds(self, labels: pa.Array) -> np.ndarray:
        return _meanings(labels, self.label_values, self.label) + 1

    @staticmethod
    def was_paid(blocked: Any = False, in_cg: Any = False) -> Any:
        return np.logical_or(in_cg, np.logical_not(blocked))

    def _no_time(self) -> InputError:
        return InputError(
            f"Column {self.time!r} is empty in a row. A model with history needs each row's time."
        )


def _meanings(column: pa.Array, words: Mapping[str, int | None], name: str) -> np.ndarray:
    """1 or 0 for each cell, and -1 where it says neither."""
    encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    found = [meaning_of(text, words, name) for text in encoded.dictionary.to_pylist()]
    return np.array(found, int)[encoded.indices.to_numpy()]


def meaning_of(value: Any, words: Mapping[str, int | None], name: str) -> int:
    word = spelling.normal_word("" if value is None else str(value))
    if word not in words:
        known = ", ".join(repr(word) for word in words if word not in spelling.MISSING_WORDS)
        raise InputError(f"Column {name!r} holds {value!r}. In training, its values were among {known}.")
    return -1 if (meaning := words[word]) is None else meaning
