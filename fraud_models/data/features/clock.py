"""Reads times without Spark, as microseconds since 1970 in UTC. Scoring needs them to agree with Spark's."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from fraud_models.config.spelling import MISSING_WORDS, SECONDS_PER_UNIT
from fraud_models.errors import InputError

SECOND = 1e6
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NEARLY_ISO = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?)(?::(\d\d?)(?::(\d\d?)(\.\d+)?)?)?)? ?(?:UTC|GMT|Z)?(.*)"
)
_PATTERN_PART = re.compile(r"'[^']*'|([A-Za-z])\1*|.")
_DIRECTIVES = {  # Spark's pattern letters as strptime's
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "EEE": "%a"},
    **{"y": "%Y", "M": "%m", "d": "%d", "D": "%j", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"},
    **{"a": "%p", "E": "%a", "X": "%z", "x": "%z", "Z": "%z"},
}


@cache
def strptime_pattern(time_format: str) -> str | None:
    """None if the pattern has a part that only Spark reads, such as a zone's name or an optional section."""
    parts = []
    for part in (match[0] for match in _PATTERN_PART.finditer(time_format)):
        if part[0].isascii() and (part[0].isalpha() or part in "[]"):
            if not (directive := _DIRECTIVES.get(part) or _DIRECTIVES.get(part[0])):
                return None
            parts.append(directive)
        else:
            parts.append(part.strip("'").replace("%", "%%"))
    return "".join(parts)


def check_time_format(time_format: str | None) -> None:
    if time_format and time_format not in SECONDS_PER_UNIT and not strptime_pattern(time_format):
        raise InputError(
            f"A model with data.history reads times when it scores, and cannot read data.time_format {time_format!r} "
            "there. Save the times as ISO or as timestamps, or remove data.history."
        )


def read_time(value: Any, time_format: str | None, name: str) -> float:
    """NaN if it is missing. A time without a zone is in UTC, and ISO is read whatever the pattern."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if not isinstance(value, date) or value != value:  # pandas' NaT is a datetime
        text = "" if value is None else str(value).strip()
        if text.lower() in MISSING_WORDS:
            return math.nan
        try:
            if time_format in SECONDS_PER_UNIT and not _NEARLY_ISO.match(text):
                value = _EPOCH + int(float(text) * SECONDS_PER_UNIT[str(time_format)] * SECOND) * _MICROSECOND
            else:
                value = _parsed(text, time_format)
        except (ValueError, KeyError, OverflowError):
            like = f"as {time_format}" if time_format else "in ISO form, such as 2024-05-01 12:30:00"
            raise InputError(
                f"Column {name!r} holds times, but {text!r} is not one. Write it {like}."
            ) from None
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    return float(((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND)


def read_times(column: pa.Array, time_format: str | None, name: str) -> np.ndarray:
    """What `read_time` gives for each cell."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        micros = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
        return micros.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    try:
        texts = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    except pa.ArrowException:
        raise InputError(f"Column {name!r} must hold times, but its type is {column.type}.") from None
    times = [read_time(text, time_format, name) for text in texts.dictionary.to_pylist()]
    return np.array(times, np.float64)[texts.indices.to_numpy()]


def shown(micros: float) -> str:
    return f"{_EPOCH + micros * _MICROSECOND:%Y-%m-%d %H:%M:%S} UTC"


def _parsed(text: str, time_format: str | None) -> datetime:
    if pattern := time_format not in SECONDS_PER_UNIT and time_format and strptime_pattern(time_format):
        try:
            found = datetime.strptime(re.sub(r"(\.\d{6})\d+", r"\1", text), pattern)
        except ValueError:
            pass
        else:
            return found.replace(year=2000 + found.year % 100) if "%y" in pattern else found  # as Spark does
    if not (match := _NEARLY_ISO.fullmatch(text)):
        raise ValueError(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        *fields, fraction, zone = match.groups("")
        clock = "{}-{:0>2}-{:0>2}T{:0>2}:{:0>2}:{:0>2}".format(*fields) + fraction
        if zone[:1].isalpha():
            return datetime.fromisoformat(clock).replace(tzinfo=ZoneInfo(zone))
        return datetime.fromisoformat(clock + re.sub(r"^([-+])(\d)\b", r"\g<1>0\2", zone))
