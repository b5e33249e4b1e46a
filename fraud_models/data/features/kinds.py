"""Decides whether a column holds numbers, yes and no, categories, or nothing that a model can use."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.spelling import FALSE_WORDS, TRUE_WORDS
from fraud_models.data.features.parsing import DIGIT_GROUPING, NUMBER, Notation, is_number, is_text

Kind = Literal["number", "flag", "category", "time", "nested"]

_FLAG = f"(?i)^({'|'.join(TRUE_WORDS + FALSE_WORDS)})$"
# Such as 10.0.0.1 and 4.2.0.
_DOTTED_CODE = r"^\d+(\.\d+)*\.\d{1,2}\.\d+(\.\d+)*$|^\d+\.\d+\.\d{1,2}$|^(\d{1,3}\.){3}\d{1,2}$"
_SIGN, _GAP = r"[-+(\x{2212}]?", r"\p{Zs}?"
# One number: whole groups of digits and one decimal mark at most, which "52.37, 4.89" and "1,2,3" are not.
_DIGITS = rf"\d+(({DIGIT_GROUPING}\d{{3}})*([.,]\d*)?|(,\d\d)*(,\d{{3}})+(\.\d*)?|(\.\d{{3}})+(,\d*)?)"
_SYMBOL = rf"[A-Z]{{0,2}}\p{{Sc}}{_GAP}"  # $, R$
_LETTER = r'[\pL\p{Sc}%°/²³)".]'  # of a unit
# From the most certain to the least. A number, whatever its notation: $1,200 or 83.7%
_NUMBER_LIKE = rf"^{_SIGN}[$€£¥]?{_GAP}[-+]?[.,]?{_DIGITS}[%$€£¥)]?$"
# An amount with decimals, which codes seldom have: 1 234,50 kr, Rs. 12.50, CHF 1'234.50, 12.50-
_AMOUNT = (
    rf'^"?{_SIGN}(\pL{{2,3}}\.?{_GAP}|{_SYMBOL})?{_SIGN}'
    rf"\d+(,\d\d)*(([.,]|{DIGIT_GROUPING})\d{{3}})*[.,]\d+{_GAP}{_LETTER}{{0,7}}:?-?$"
)
# A quantity, or a code: 007, 12 kg, USD 3, kr 399,-
_QUANTITY = (
    rf"^(([A-Z]{{3}}|\pL\pL|\pL{{1,3}}\.)\p{{Zs}})?{_SIGN}({_SYMBOL})?"
    rf"{_DIGITS}(e[-+]?\d+)?{_GAP}{_LETTER}{{0,12}}:?-?$"
)
_MAX_VERSIONS = 100  # with more distinct values, a column like "iOS 11.2" holds amounts
_CLOCK = r"^(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME_LIKE = (
    r"(?i)^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})(,?[ T].*)?$"
)


def kind_of(column: pa.Array, notation: Notation, *, typed: bool) -> Kind:
    """`typed` says that the file stores types, as CSV does not: whole numbers kept as text are then codes.

    A column that is mostly numbers is a number even where some of it does not parse, so that the fault is
    reported and the column never turns into categories unnoticed.
    """
    if is_number(column.type) or pa.types.is_null(column.type):
        return "number"
    if pa.types.is_temporal(column.type):
        return "time"
    if pa.types.is_boolean(column.type):
        return "flag"
    if not is_text(column.type):
        return "nested"
    text = notation.numerals(column).drop_null()
    if not len(text):
        return "category" if typed else "number"

    def share(pattern: str, values: pa.Array = text) -> float:
        return pc.mean(pc.match_substring_regex(values, pattern)).as_py()

    if share(_TIME_LIKE) > 0.5:
        return "time"
    if share(_FLAG, notation.text(column).drop_null()) == 1 and (typed or share(NUMBER) < 1):
        return "flag"
    if share(_DOTTED_CODE) > 0.5 or (share(r"^0\d+$") > 0 and share(r"^\d*[.,]\d+$") == 0):
        return "category"
    if typed and share(r"\d[.,%]") == 0:
        return "category"
    # Distinct values count too: a filler in most rows, "-" among numbers or "0" among names, decides nothing.
    distinct = pc.unique(text)
    numeric = f"{NUMBER}|{_NUMBER_LIKE}"
    if len(distinct) > _MAX_VERSIONS:
        numeric += f"|(?-i:{_AMOUNT})"
    of_distinct = share(numeric, distinct)
    return "number" if of_distinct > 0.9 or (of_distinct > 0.5 and share(numeric) > 0.5) else "category"


def number_among(column: pa.Array, notation: Notation) -> str | None:
    """Of a column that was read as categories: one of its values, if most of them could be quantities."""
    if not is_text(column.type):
        return None
    distinct = pc.unique(notation.text(column).drop_null())
    matches = [
        pc.match_substring_regex(distinct, pattern) for pattern in (f"{_QUANTITY}|{_CLOCK}", _DOTTED_CODE)
    ]
    numbers = distinct.filter(pc.and_not(*matches))
    return pc.min(numbers).as_py() if len(numbers) > max(len(distinct) / 2, 2) else None
