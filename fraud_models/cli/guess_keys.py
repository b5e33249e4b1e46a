"""Recognises, in a table's first rows, the columns that hold ids: the keys of history, and numbers that are codes."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import spearmanr

from fraud_models.config.schema import Data
from fraud_models.data.features.fit import notation_of
from fraud_models.data.features.kinds import kind_of

MAX_KEYS = 8
_ID_WORDS = (
    "id|key|code|number|no|hash|token|card|pan|bin|iban|account|acct|customer|cust|client|user|merchant|terminal|"
    "device|ip|email|phone|address|addr|zip|sender|receiver|recipient|payer|payee|seller|buyer"
)
_QUANTITY_WORDS = (
    "amount|amt|price|value|total|sum|avg|mean|count|n|nb|of|age|days?|hours?|minutes?|seconds?|balance|limit|"
    "score|rate|risk|distance|length|size|time|window|per|on|by|at|since|with|this|same"
)
_AMOUNT_NAMES = (r"(\w+ )?(amount|amt)( \w+)?", r"(\w+ )?(price|value|total)( \w+)?")  # the likelier first
_NOT_THIS_PAYMENT = r"\b(avg|mean|sum|max|min|last|prev|previous|refund|refunded|chargeback|fee|tax)\b"
_MIN_IF_NAMED, _MIN_CODES, _MIN_IF_UNNAMED = 20, 50, 200  # distinct values
_MAX_ID_LENGTH = 64


@dataclass(frozen=True)
class _Column:
    name: str
    counts: Counter[str]
    is_number: bool

    @property
    def is_named_as_id(self) -> bool:
        """The last word says what a column holds: `customer_id` is an id, and `customer_income` is not."""
        return (
            bool(re.search(rf"\b({_ID_WORDS})(id)?$", _words(self.name))) and not self._is_named_as_quantity
        )

    @property
    def is_key(self) -> bool:
        """Its values come again, and there are enough of them for each to have a past of its own."""
        n_distinct = len(self.counts)
        if self.is_named_as_id:
            return _MIN_IF_NAMED <= n_distinct < self.counts.total()
        short = np.mean(list(map(len, self.counts))) <= _MAX_ID_LENGTH if n_distinct else False
        repeats = _MIN_IF_UNNAMED <= n_distinct <= 0.98 * self.counts.total()
        return bool(repeats and short and (not self.is_number or self._clumping() > 1.5))

    @property
    def is_code(self) -> bool:
        """A number that should be read as a category. That loses its order, so the signs must be clear."""
        if not self.is_number or len(self.counts) < _MIN_IF_NAMED:
            return False
        many = _MIN_CODES <= len(self.counts) <= 0.7 * self.counts.total()
        return self.is_named_as_id or (many and self._clumping() > 5)

    @property
    def _is_named_as_quantity(self) -> bool:
        return bool(re.search(rf"\b({_QUANTITY_WORDS})\b", _words(self.name)))

    def _clumping(self) -> float:
        """How much likelier two rows are to hold the same number than neighbouring ones. For a quantity it is 1.

        Round numbers are left out, since people favour them.
        """
        if self._is_named_as_quantity or self.counts["0"] > 0.2 * self.counts.total():
            return 0
        plain = {text: n for text, n in self.counts.items() if not text.endswith(("0", "5", "4", "9"))}
        same = sum(n * (n - 1) for n in plain.values())
        return same / (sum(n * self.counts[str(int(text) + 1)] for text, n in plain.items()) + 20)


def guess_keys(head: pa.RecordBatch, data: Data, *, typed: bool) -> dict[str, Any]:
    """`history`, `counterparties`, `amount` and `categorical`, as far as there is anything to put in them."""
    notation, features, columns, numbers = notation_of(data), data.feature_columns(head.schema.names), [], []
    for name in features + ([data.entity] if data.entity else []):
        kind = kind_of(head[name], notation, typed=typed)
        numbers += [name] * (kind == "number" and name not in data.categorical)
        if kind in ("number", "category") and name not in (data.amount, *data.numerical):
            counts = Counter(notation.categories(head[name]).drop_null().to_pylist())
            if kind == "category" or all(text.isascii() and text.isdigit() for text in counts):
                columns.append(_Column(name, counts, name in numbers))

    keys = [each for each in columns if each.is_key or each.name == data.entity] if data.time else []
    keys = sorted(
        keys, key=lambda each: (each.name != data.entity, not each.is_named_as_id, -len(each.counts))
    )
    keys = [
        each for each in columns if (each.name in data.history if data.history else each in keys[:MAX_KEYS])
    ]
    codes = [each.name for each in columns if each.is_code and each.name in features]
    amounts = [
        name
        for pattern in _AMOUNT_NAMES
        for name in numbers
        if re.fullmatch(pattern, _words(name)) and not re.search(_NOT_THIS_PAYMENT, _words(name))
    ]
    found = {
        "history": [each.name for each in keys],
        "counterparties": next(
            ([a.name, b.name] for a, b in combinations(keys, 2) if _name_the_same(a, b)), None
        ),
        "amount": amounts[0] if amounts and keys else None,
        "categorical": [*data.categorical, *codes] if codes else None,
    }
    return {key: value for key, value in found.items() if value}


def _name_the_same(one: _Column, other: _Column) -> bool:
    """Two numberings that both count up from zero overlap by chance. Then the same ids must be busy in both."""
    shared = list(one.counts.keys() & other.counts.keys())
    if len(shared) < _MIN_IF_NAMED:
        return False
    if not all(text.isascii() and text.isdigit() for text in shared):
        return True
    counts = [[each.counts[text] for text in shared] for each in (one, other)]
    return all(len(set(each)) > 1 for each in counts) and spearmanr(*counts)[0] > 0.2 + 3 / len(shared) ** 0.5


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))
