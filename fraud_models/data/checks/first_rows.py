"""What a table's first rows show, before Spark starts. Spark makes the same checks on every row."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config import spelling
from fraud_models.config.schema import Data
from fraud_models.data.checks.times import day_number, fitting_formats, read_days
from fraud_models.data.erased import Erased
from fraud_models.data.features.fit import fit_vocabulary, notation_of
from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import is_number, is_text
from fraud_models.errors import InputError

_ZONE_DAYS = 2  # a time that is read without its zone may be this far off
_SHOWN = 10
_ROWS_TO_JUDGE = 200


def within(
    rows: pa.RecordBatch, time: str, data: Data, first: date | None, last: date | None
) -> pa.RecordBatch:
    """The rows that surely lie between two days, and those with no readable time, which Spark always checks."""
    if not (first or last):
        return rows
    days, unreadable = read_days(rows[time], data.time_format)
    low, high = day_number(first or date.min) + _ZONE_DAYS, day_number(last or date.max) - _ZONE_DAYS
    return rows.filter(unreadable | ((days >= low) & (days <= high)))


def without_erased(rows: pa.RecordBatch, data: Data, erased: Erased) -> pa.RecordBatch:
    for kind, name in data.naming.items():
        if name and erased.hashes[kind]:
            if not (is_text(rows[name].type) or pa.types.is_integer(rows[name].type)):
                return rows[:0]  # such a value can be erased under several spellings
            rows = rows.filter(pc.invert(erased.holds(kind, rows[name].cast(pa.string()))))
    return rows


def traffic_faults(rows: pa.RecordBatch, data: Data) -> Iterator[str]:
    if not data.outcomes:
        yield from _label_faults(rows, data)
    if data.id:
        yield from _id_faults(rows[data.id], data.id, data)
    if data.time:
        yield from _time_faults(rows[data.time], "data.time", data.time, data)
    if data.control_group and (words := undeclared(rows[data.control_group], spelling.FLAG_VALUES)):
        yield spelling.undeclared_flag("data.control_group", data.control_group, _listed(words))
    if data.blocked and (words := undeclared(rows[data.blocked], data.decision_values())):
        yield spelling.undeclared_decision(data.blocked, _listed(words))


def outcome_faults(rows: pa.RecordBatch, known_at: str, data: Data) -> Iterator[str]:
    if data.label:
        yield from _label_faults(rows, data)
        # An open case has neither a label nor a time.
        meanings = data.label_values()
        says_something = [
            word is not None and meanings.get(word, 0) is not None for word in words_of(rows[data.label])
        ]
        rows = rows.filter(pa.array(says_something, pa.bool_()))
    yield from _time_faults(rows[known_at], "data.outcomes.known_at", known_at, data)


def number_fault(column: pa.Array, name: str, data: Data) -> str | None:
    try:
        notation_of(data).numbers(column, name, flag=True)  # a flag may be listed as numerical
    except InputError as fault:
        return str(fault)
    return None


def idle_columns(rows: pa.RecordBatch, features: list[str], data: Data, *, typed: bool) -> Iterator[str]:
    """A note for each kind of column that will be dropped, or that a model can learn nothing from."""
    notation, idle = notation_of(data), dict[str, list[str]]()
    first = f"in the first {len(rows):,} rows"
    for name in features:
        kind = kind_of(rows[name], notation, typed=typed)
        declared = name in data.categorical + data.numerical
        if data.history and (kind == "time" or name in data.history):
            continue
        if kind == "nested":
            reason = "Not a feature, being neither a number nor a category"
        elif kind == "time" and not declared:
            reason = "Not a feature, since later times would all lie beyond those seen in training"
        elif len(rows) < _ROWS_TO_JUDGE or pa.types.is_duration(rows[name].type):
            continue
        elif not (names := notation.categories(rows[name])).is_valid().true_count:
            reason = f"Empty {first}, and dropped if the whole training period is"
        elif len(names.unique()) == 1:
            reason = f"The same {first}, so of no use unless later rows differ"
        elif (name in data.categorical or (kind == "category" and not declared)) and not fit_vocabulary(
            names
        ):
            reason = f"Categories that hardly repeat {first}, so of no use unless they do later"
        else:
            continue
        idle.setdefault(reason, []).append(name)
    return (f"{reason}: {', '.join(map(repr, names))}." for reason, names in idle.items())


def words_of(column: pa.Array) -> list[str | None]:
    """Each cell as the word that Spark looks up. None where it is null, or where only Spark knows its spelling."""
    return [text and spelling.normal_word(text) for text in map(_spelled, column.to_pylist())]


def undeclared(column: pa.Array, meanings: Mapping[str, int | None]) -> list[str]:
    if pa.types.is_nested(column.type) or pa.types.is_float16(column.type):
        return []
    texts = {text.strip() for value in column.unique().to_pylist() if (text := _spelled(value))}
    return sorted(text for text in texts if spelling.normal_word(text) not in meanings)


def _spelled(value: Any) -> str | None:
    if isinstance(value, str | int):
        return str(value)
    # Of other floats, Java writes other digits.
    if isinstance(value, float) and abs(value) < 1e7 and value == round(value, 2):
        return str(value)
    return None


def _listed(words: list[str]) -> str:
    shown = ", ".join(map(repr, words[:_SHOWN]))
    return shown + (f" and {len(words) - _SHOWN:,} more" if len(words) > _SHOWN else "")


def _label_faults(rows: pa.RecordBatch, data: Data) -> Iterator[str]:
    if words := undeclared(rows[data.label], data.label_values()):
        yield spelling.undeclared_label(data.label, _listed(words))


def _time_faults(column: pa.Array, key: str, name: str, data: Data) -> Iterator[str]:
    days, unreadable = read_days(column, data.time_format)
    unreadable |= (days < day_number(date.min) - _ZONE_DAYS) | (days > day_number(date.max) + _ZONE_DAYS)
    if unreadable.any():
        example = column[int(unreadable.argmax())].cast(pa.string()).as_py() or ""
        fitting = " or ".join(f'"{pattern}"' for pattern in fitting_formats(column))
        yield spelling.unreadable_time(key, name, repr(example)) + (
            f" The first rows fit {fitting}." * bool(fitting)
        )


def _id_faults(column: pa.Array, name: str, data: Data) -> Iterator[str]:
    if is_text(column.type):
        column = pc.replace_substring_regex(column.cast(pa.string()), spelling.PADDING, "")
        column = pc.if_else(pc.equal(column, ""), None, column)
    elif pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        column = pc.if_else(pc.equal(pc.floor(column), column), column, None)
    elif not is_number(column.type):
        return
    if column.null_count:
        yield spelling.unusable_id(name)
    ids, counts = pc.value_counts(column.drop_null()).flatten()
    if data.duplicate_ids == "refuse" and len(repeated := ids.filter(np.asarray(counts) > 1)):
        yield spelling.duplicate_ids(name, f"at least {len(repeated):,}", repeated[0].as_py())
