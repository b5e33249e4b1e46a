"""Reads the columns that have a role: label, time and flags. Each value that cannot be read is a fault."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    BinaryType,
    DateType,
    DoubleType,
    FloatType,
    StringType,
    TimestampNTZType,
    TimestampType,
)

from fraud_models.config.schema import Data
from fraud_models.config.spelling import (
    FLAG_VALUES,
    PADDING,
    SECONDS_PER_UNIT,
    WHOLE_NUMBER,
    undeclared_decision,
    undeclared_flag,
    undeclared_label,
    unreadable_time,
    unusable_id,
)
from fraud_models.data.checks.finding import refuse
from fraud_models.errors import InputError
from spark_jobs.read import named

_SHOWN_VALUE = "{value}"
_SPACES = "".join(filter(re.compile(PADDING).match, map(chr, range(2**16))))


@dataclass(frozen=True)
class Role:
    value: Column
    fault: Column  # the text of a value that cannot be read, else null
    message: str  # with _SHOWN_VALUE where that text goes


def trimmed(column: Column) -> Column:
    """A regular expression would try every position of every cell, in each pass over the source."""
    return F.trim(F.make_valid_utf8(column.cast("string")), F.lit(_SPACES))


def normal_text(column: Column) -> Column:
    return F.regexp_replace(trimmed(column), WHOLE_NUMBER, "$1")


def normal_word(column: Column) -> Column:
    return F.lower(normal_text(column))


def _look_up(name: str, meanings: Mapping[str, int | None], message: str) -> Role:
    word = normal_word(named(name))
    is_one, is_zero = (word.isin([w for w, meaning in meanings.items() if meaning == n]) for n in (1, 0))
    value = F.when(is_one, 1).when(is_zero, 0)
    return Role(value, F.when(~word.isin(list(meanings)), trimmed(named(name))), message)


def label_role(data: Data) -> Role:
    return _look_up(data.label, data.label_values(), undeclared_label(data.label, _SHOWN_VALUE))


def flag_role(key: str, name: str) -> Role:
    return _false_if_empty(_look_up(name, FLAG_VALUES, undeclared_flag(key, name, _SHOWN_VALUE)))


def decision_role(data: Data, name: str) -> Role:
    return _false_if_empty(_look_up(name, data.decision_values(), undeclared_decision(name, _SHOWN_VALUE)))


def _false_if_empty(role: Role) -> Role:
    return replace(role, value=F.coalesce(role.value == 1, F.lit(False)))


def time_role(frame: DataFrame, key: str, name: str, time_format: str | None) -> Role:
    column, kind = named(name), frame.schema[name].dataType
    text = trimmed(column)
    if isinstance(kind, TimestampType | TimestampNTZType | DateType):
        value = column.cast("timestamp")
    elif time_format in SECONDS_PER_UNIT:
        value = (text.try_cast("double") * SECONDS_PER_UNIT[str(time_format)]).try_cast("timestamp")
    elif time_format:
        value = F.try_to_timestamp(text, F.lit(time_format))
        _check_pattern(frame, value, time_format)
    else:  # Spark alone would also take 12345 for a year, and 9:30 for a time today
        iso = F.regexp_replace(text, r"^(\d{4})/(\d+)/", "$1-$2-")
        value = F.when(iso.rlike(r"^\d{4}-\d\d?-\d\d?"), iso.try_cast("timestamp"))
    message = unreadable_time(key, name, _SHOWN_VALUE)
    readable = F.coalesce(F.year(value).between(1, 9999), F.lit(False))
    return Role(value, F.when(~readable, F.coalesce(text, F.lit(""))), message)


def _check_pattern(frame: DataFrame, value: Column, time_format: str) -> None:
    try:
        frame.select(value).head()
    except PySparkException:
        raise InputError(
            f'data.time_format {time_format!r} is not a pattern that Spark reads. An example: "d/M/yyyy H:mm".'
        ) from None


def spelled_out(frame: DataFrame, name: str) -> Column:
    """Bytes become hexadecimal digits, by which a user can name an id or an entity."""
    return F.lower(F.hex(named(name))) if frame.schema[name].dataType == BinaryType() else named(name)


def id_role(frame: DataFrame, name: str) -> Role:
    """Ids that were saved as floats are whole numbers again: Spark would spell 12345678.0 with an exponent."""
    column, kind = spelled_out(frame, name), frame.schema[name].dataType
    if isinstance(kind, DoubleType | FloatType):
        column = F.when(column == F.rint(column), column.try_cast("long"))
    empty = F.coalesce(trimmed(column), F.lit("")) == ""
    return Role(
        trimmed(column) if isinstance(kind, StringType) else column, F.when(empty, ""), unusable_id(name)
    )


def check_roles(frame: DataFrame, roles: list[Role]) -> int:
    """Returns the number of rows."""
    n_rows, *faults = frame.agg(F.count("*"), *(F.min(role.fault) for role in roles)).collect()[0]
    found = zip(roles, faults, strict=True)
    refuse(role.message.replace(_SHOWN_VALUE, repr(value)) for role, value in found if value is not None)
    return n_rows
