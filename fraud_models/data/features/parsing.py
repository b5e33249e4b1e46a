"""Raw Arrow columns as numbers or as category names, whatever type the file gave them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.spelling import FALSE_WORDS, MISSING_WORDS, PANDAS_MISSING, TRUE_WORDS, WHOLE_NUMBER
from fraud_models.errors import InputError

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
DIGIT_GROUPING = "[ '\u2019\u00a0\u2009\u202f]"  # besides the point and the comma
TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # a duration counts as its seconds
# ASCII with no space at either end, and a number only if that is written in its shortest form.
_PLAIN = re.compile(r"[1-9][0-9]*|(?![-0-9.]+$)[!-~](?:[ -~]*[!-~])?")
_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_number(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMBER_TYPES)


def _flags_as_digits(text: pa.Array) -> pa.Array:
    lowercase = pc.utf8_lower(text)
    for words in (TRUE_WORDS, FALSE_WORDS):
        text = pc.if_else(pc.is_in(lowercase, pa.array(words)), words[0], text)
    return text


@dataclass(frozen=True)
class Notation:
    """How a table writes its values as text. The first three fields are the `data` keys of those names."""

    missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    units: tuple[str, ...] = ()
    # They are saved, so that a model keeps the words it was trained with.
    exact_missing: tuple[str, ...] = PANDAS_MISSING
    fixed: bool = field(default=False, compare=False)  # a bundle's, which no setting can change

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Notation":
        missing, units, exact = (tuple(saved.get(key, ())) for key in ("missing", "units", "exact_missing"))
        return Notation(missing, saved["decimal"], units, exact)

    def text(self, column: pa.Array) -> pa.Array:
        """Trimmed text, null where a word for "missing" stood."""
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        words = pa.array([word.strip().lower() for word in MISSING_WORDS + self.missing])
        exact = pc.is_in(text, pa.array(self.exact_missing, pa.string()))
        return pc.if_else(pc.or_(pc.is_in(pc.utf8_lower(text), words), exact), None, text)

    def numerals(self, column: pa.Array) -> pa.Array:
        """The text without units and digit grouping, and with a decimal point."""
        text = self.text(column)
        for unit in self.units:
            text = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, ""))
        if self.decimal:
            grouping = "({}|[{}])".format(DIGIT_GROUPING, "," if self.decimal == "." else ".")
            grouped = rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+({re.escape(self.decimal)}\d*)?$"
            text = pc.if_else(
                pc.match_substring_regex(text, grouped), pc.replace_substring_regex(text, grouping, ""), text
            )
            if self.decimal == ",":  # the two trade places, so a point that groups nothing is no number
                for old, new in ((".", ";"), (",", "."), (";", ",")):
                    text = pc.replace_substring(text, old, new)
        return text

    def numbers(self, column: pa.Array, name: str, *, flag: bool = False) -> np.ndarray:
        """float64, NaN where missing. Text that is not a number is an error, but for a `flag`'s yes and no."""
        if is_text(column.type):
            numerals = self.numerals(column)
            numerals = _flags_as_digits(numerals) if flag else numerals
            wrong = column.cast(pa.string()).filter(pc.invert(pc.match_substring_regex(numerals, NUMBER)))
            if len(wrong):
                raise self._not_a_number(name, wrong[0].as_py())
            column = numerals
        if pa.types.is_duration(column.type):
            column = pc.divide(
                column.cast(pa.int64()).cast(pa.float64(), safe=False), TICKS_A_SECOND[column.type.unit]
            )
        try:
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowNotImplementedError:
            raise InputError(f"Column {name!r} must hold numbers, but its type is {column.type}.") from None
        return self.without_stand_ins(values)

    def without_stand_ins(self, values: np.ndarray) -> np.ndarray:
        """NaN in place of the numbers that mean "missing", such as -999."""
        return np.where(np.isin(values, self.stand_ins), np.nan, values) if self.stand_ins else values

    @cached_property
    def stand_ins(self) -> list[float]:
        return [float(word) for word in self.missing if re.match(NUMBER, word)]

    def is_plain(self, text: str) -> bool:
        """True only for a text that `categories` would leave as it is. Asking Arrow takes a thousand times as long."""
        return bool(_PLAIN.fullmatch(text)) and text.lower() not in self._special_words

    @cached_property
    def _special_words(self) -> set[str]:
        words = MISSING_WORDS + self.missing + self.exact_missing + TRUE_WORDS + FALSE_WORDS
        return {word.strip().lower() for word in words}

    def categories(self, column: pa.Array, own: Sequence[str] = ()) -> pa.Array:
        """Names on which formats agree: 7, 7.0 and "007" are one category, as are true, "Yes" and 1.

        `own` lists the words for "missing" that are names in this column, as NA may be North America.
        """
        if own and is_text(column.type):
            text = pc.utf8_trim_whitespace(column.cast(pa.string()))
            return pc.if_else(pc.is_in(text, pa.array(own)), text, self.categories(column))
        if pa.types.is_floating(column.type):
            column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
            digits = pc.if_else(whole, column, None).cast(pa.int64()).cast(pa.string())
            column = pc.coalesce(digits, column.cast(pa.string()))
        text = pc.replace_substring_regex(self.text(column), WHOLE_NUMBER, r"\1")
        text = pc.replace_substring_regex(text, r"^0+(\d+)$", r"\1")  # as pandas reads such a code
        return _flags_as_digits(text)

    def _not_a_number(self, name: str, value: str) -> InputError:
        """Its advice goes by what the present settings leave of the value."""
        fault = f"Column {name!r} holds numbers, but {value!r} is not one."
        if self.fixed:
            return InputError(
                f"{fault} Write it as in the model's training data, such as 1234{self.decimal or '.'}5, "
                "or leave it empty if it is missing."
            )
        rest = replace(self, decimal=None).numerals(pa.array([value]))[0].as_py()
        digits = rf"[-+]?[.,]?\d(?:(?:[\d.,]|{DIGIT_GROUPING})*\d)?[.,]?"
        parts = re.fullmatch(rf"[-+]?([^\d#]*?)\s*{digits}\s*([^\d.,]\D*|)", rest)
        units = list(dict.fromkeys(unit for unit in parts.groups() if unit.strip(".,"))) if parts else []
        if re.search("[-()\N{MINUS SIGN}]", "".join(units)):
            fix = "Write a negative number with a plain minus before it."
        elif units:
            listed = json.dumps([*self.units, *units], ensure_ascii=False)
            fix = f"Correct it, or set data.units: {listed} to drop that."
        elif parts:
            fix = 'Set data.decimal to "," or "." to say which of the two marks the decimals.'
        else:
            fix = "Correct it, or list it in data.missing if it means that the value is missing."
        return InputError(f"{fault} {fix} If the column holds codes, list it in data.categorical.")
