"""Reads the day of a time without Spark, and more leniently: what fails here, Spark refuses too."""

import re
from datetime import date
from itertools import product

import numpy as np
import pyarrow as pa

from fraud_models.config.spelling import SECONDS_PER_UNIT
from fraud_models.data.features.parsing import is_number, is_text

EPOCH = date(1970, 1, 1)
_ISO = r"(?P<y>\d{4})[-/](?P<M>\d+)[-/](?P<d>\d\d?).*"
_FIELDS = {
    "yyyy": r"(?P<y>[-+]?\d{4,})",
    "yy": r"(?P<y>\d\d)",
    **{letter: rf"(?P<{letter}>\d+)" for letter in "Md"},
    **{2 * letter: rf"(?P<{letter}>\d\d)" for letter in "Md"},
    **dict.fromkeys("Hhms", r"\d+"),
    **{2 * letter: r"\d\d" for letter in "Hhms"},
    "a": "[ap]m",
}
_DATES = ("d/M/yyyy", "M/d/yyyy", "d.M.yyyy", "d-M-yyyy", "M-d-yyyy")
_CLOCKS = ("", " H:mm", " H:mm:ss", " h:mm a", " h:mm:ss a")


def day_number(day: date) -> int:
    return (day - EPOCH).days


def read_days(column: pa.Array, time_format: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's day since 1970, give or take its zone, and whether it is surely unreadable.

    The day is NaN for such a row, and wherever only Spark can tell.
    """
    days, kind = np.full(len(column), np.nan), column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        days = column.cast(pa.date32(), safe=False).cast(pa.int32()).to_numpy(False).astype(float)
    elif not (is_text(kind) or is_number(kind)) or pa.types.is_duration(kind):
        return days, np.zeros(len(column), bool)
    else:
        texts = [text.strip() for text in column.cast(pa.string()).fill_null("").to_pylist()]
        if time_format in SECONDS_PER_UNIT:
            days = np.array([_number(text) for text in texts]) * SECONDS_PER_UNIT[str(time_format)] / 86400
        elif pattern := _as_regex(time_format):
            days = np.array([_day(pattern.fullmatch(text)) for text in texts])
        else:
            return days, np.array([not text for text in texts], bool)
    return days, np.isnan(days)


def fitting_formats(column: pa.Array) -> list[str]:
    """The common patterns that read every row. Where no day is above 12, both orders do."""
    patterns = map("".join, product(_DATES, _CLOCKS))
    if not is_text(column.type):
        return []
    return [
        each for each in patterns if not any(read_days(rows, each)[1].any() for rows in (column[:1], column))
    ]


def _as_regex(time_format: str | None) -> re.Pattern[str] | None:
    """None for a pattern with parts that only Spark knows, such as a month's name or a zone."""
    if not time_format:
        return re.compile(_ISO, re.DOTALL)
    parts = [match[0] for match in re.finditer(r"'[^']+'|([A-Za-z])\1*|.", time_format)]
    is_literal = re.compile(r"'.+'|[-/.:, _]").fullmatch
    if not all(part in _FIELDS or is_literal(part) for part in parts):
        return None
    if sorted(part[0] for part in parts if part[0] in "yMd") != ["M", "d", "y"]:
        return None
    if re.search("yM|My|Md|dM|yd|dy", time_format) and not ("MM" in parts and "dd" in parts):
        return None  # nothing says where one number ends
    return re.compile(
        "".join(_FIELDS.get(part) or re.escape(part.strip("'")) for part in parts), re.IGNORECASE
    )


def _number(text: str) -> float:
    try:
        return float(text.rstrip("dDfF"))  # Java's suffixes
    except ValueError:
        return np.nan


def _day(match: re.Match[str] | None) -> float:
    if not match:
        return np.nan
    try:
        return day_number(
            date(int(match["y"]) + 2000 * (len(match["y"]) == 2), int(match["M"]), int(match["d"]))
        )
    except (ValueError, OverflowError):
        return np.nan
