"""Ids and categories as 64-bit hashes, on which every way of saving them agrees."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from fraud_models.config.spelling import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS
from fraud_models.data.features.fit import refuse_rounded_codes
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.transform import as_column
from fraud_models.errors import InputError

NO_HASH = 0  # of a missing value
_SIGN = 2**63
# What `Notation.categories` leaves as it is, but for its words.
_UNCHANGED = re.compile(r"(?!-?\d+\.0+$|0\d+$)[!-~]([ -~]*[!-~])?")


@dataclass(frozen=True)
class Hasher:
    notation: Notation
    salt: int = 0

    def column(self, values: pa.Array, name: str) -> np.ndarray:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        refuse_rounded_codes(values, name)
        try:
            encoded = values.dictionary_encode(null_encoding="encode")
            distinct = encoded.dictionary
            if pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type):
                distinct = pa.array(
                    [(each and each.hex()) or None for each in distinct.to_pylist()], pa.string()
                )
            texts = self.notation.categories(distinct).cast(pa.binary()).to_pylist()
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(f"Column {name!r} must hold ids, but its type is {values.type}.") from None
        hashes = [NO_HASH if text is None else xxh3_64_intdigest(text, self.salt) - _SIGN for text in texts]
        return np.array(hashes, np.int64)[encoded.indices.to_numpy()]

    def value(self, value: Any, name: str) -> int:
        """What `column` gives for it. Only values that need parsing go through Arrow."""
        if value is None:
            return NO_HASH
        if type(value) in (str, int) or isinstance(value, np.integer):
            text = str(value)
            if _UNCHANGED.fullmatch(text) and text.lower() not in self._words:
                return xxh3_64_intdigest(text.encode(), self.salt) - _SIGN
        return int(self.column(as_column([value]), name)[0])

    @cached_property
    def _words(self) -> set[str]:
        notation = self.notation
        words = MISSING_WORDS + TRUE_WORDS[1:] + FALSE_WORDS[1:] + notation.missing + notation.exact_missing
        return {word.strip().lower() for word in words}
