"""The fitted transform: quantiles to a normal scale for numbers, and vocabularies for categories."""

import math
import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.spelling import FALSE_WORDS, TRUE_WORDS
from fraud_models.data.batch import FIRST_CODE, MISSING_CODE, OTHER_CODE
from fraud_models.data.features.curves import Curve, Curves
from fraud_models.data.features.parsing import NUMBER, Notation, is_text
from fraud_models.errors import InputError, suggestion

TRANSFORM_FILE = "transform.json"
_FLAG_VALUES = np.array([np.nan, np.nan, 0, 1])  # by those codes
_INT64 = 2**63
_FEW_NAMES = 2048  # Python looks up so many sooner than Arrow compiles its patterns


@np.errstate(over="ignore")
def as_float32(values: np.ndarray) -> np.ndarray:
    """A float32 column and its printed form then agree exactly. What overflows is infinite, so extreme."""
    return values.astype(np.float32)


def require_columns(needed: Collection[str], present: Collection[Any]) -> None:
    if absent := sorted(set(needed) - set(present)):
        hint = suggestion(absent[0], others) if (others := set(map(str, present)) - set(needed)) else ""
        hint = hint if hint.endswith("?") else " Add it, even if it is empty."
        raise InputError(
            f"The model needs the column {', '.join(map(repr, absent))}, which is missing.{hint}"
        )


def find_columns(needed: Collection[str], present: Collection[Any]) -> dict[str, Any]:
    """The label of each needed column that is present, under its own name or with spaces around it.

    Our CSV reader trims names, and those of pandas and of Python do not.
    """
    exact, found = {str(label): label for label in present}, {}
    for name in needed:
        if name in exact:
            found[name] = exact[name]
            continue
        alike = [text for text in exact if _trimmed(text) == _trimmed(name) and text not in needed]
        if len(alike) > 1:
            raise InputError(f"There are two columns named {name!r}, but for spaces. Drop one of them.")
        if alike:
            found[name] = exact[alike[0]]
    return found


def column_labels(needed: Collection[str], present: Collection[Any]) -> list[Any]:
    """What `find_columns` finds, in order. Each must be there."""
    found = find_columns(needed, present)
    if len(found) < len(needed):
        require_columns([name for name in needed if name not in found], set(present) - set(found.values()))
    return list(found.values())


def _trimmed(name: str) -> str:
    return name.removeprefix("\ufeff").strip()


def as_column(values: Sequence[Any]) -> pa.Array:
    """Python's or pandas' values. Those that fit no single Arrow type become text, as in a CSV file."""
    try:
        column = pa.array(values, from_pandas=True)
        if "pandas.interval" not in str(column.type):  # which `pd.cut` gives
            return column
        return pa.array([None if each != each else _text(each) for each in values], pa.string())
    except (pa.ArrowException, OverflowError):
        if any(isinstance(value, Enum) for value in values):
            return as_column([value.value if isinstance(value, Enum) else value for value in values])
        return pa.array([None if value is None else _text(value) for value in values], pa.string())


def _text(value: Any) -> str:
    """pandas makes floats of an interval's ends if its column has a gap, and that must not make it another name."""
    return re.sub(r"\.0(?=[,\])])", "", str(value)) if hasattr(value, "closed_left") else str(value)


@dataclass(frozen=True)
class Numerical:
    name: str  # in the source
    column: str  # in the Delta tables
    knots: list[float]  # raw values, rising
    scores: list[float]  # the normal quantile of each knot's mid-rank

    @cached_property
    def curve(self) -> Curve:
        return Curve(self.knots, self.scores)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.curve(as_float32(values))


@dataclass(frozen=True)
class Categorical:
    name: str
    column: str
    vocabulary: list[str]

    @property
    def cardinality(self) -> int:
        return FIRST_CODE + len(self.vocabulary)

    @cached_property
    def codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.vocabulary, FIRST_CODE)}

    @cached_property
    def names(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.string())

    def apply(self, names: pa.Array) -> np.ndarray:
        codes = pc.add(pc.index_in(names, self.names), FIRST_CODE).fill_null(OTHER_CODE)
        return pc.if_else(names.is_null(), MISSING_CODE, codes).to_numpy().astype(np.int32)


@dataclass(frozen=True)
class FeatureTransform:
    numerical: list[Numerical]
    categorical: list[Categorical]
    notation: Notation
    # The numerical features that were saved as yes and no. Another word, like an unseen category, is no error.
    worded_flags: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.numerical] + [feature.name for feature in self.categorical]

    @property
    def columns(self) -> list[str]:
        return [feature.column for feature in self.numerical] + [f.column for f in self.categorical]

    @property
    def cardinalities(self) -> list[int]:
        return [feature.cardinality for feature in self.categorical]

    def without(self, names: Collection[str]) -> "FeatureTransform":
        return replace(
            self,
            numerical=[feature for feature in self.numerical if feature.name not in names],
            categorical=[feature for feature in self.categorical if feature.name not in names],
            worded_flags=tuple(name for name in self.worded_flags if name not in names),
        )

    def apply(self, raw: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Numbers (float32 [B, M], NaN where missing) and category codes (int32 [B, L]), column-major."""
        numbers, codes = self.read(raw)
        return self.curves.overwrite(numbers), codes

    def read(self, raw: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """What `apply` gives, but with numbers that have yet to go through the `curves`."""
        require_columns(self.names, raw.schema.names)
        plain = np.empty((len(raw), len(self.numerical)), np.float32, order="F")
        for i, number in enumerate(self.numerical):
            plain[:, i] = as_float32(self.raw_numbers(raw[number.name], number.name))
        codes = np.empty((len(raw), len(self.categorical)), np.int32, order="F")
        for i, category in enumerate(self.categorical):
            codes[:, i] = self._codes(category, raw[category.name])
        return plain, codes

    def apply_row(self, row: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """What `apply` gives for one row."""
        cells, n_numbers = self.read_row(row)[None], len(self.numerical)
        return self.curves.overwrite(cells[:, :n_numbers]), cells[:, n_numbers:].astype(np.int32)

    def read_row(self, row: Mapping[str, Any]) -> np.ndarray:
        """What `read` gives for one row, as one float32 array. Only values that need parsing go through Arrow."""
        try:
            cells = self._numbers(row, self._number_plan)
            for name, known, feature in self._category_plan:
                value = row[name]
                cells.append(
                    known[value] if type(value) is str and value in known else self._code(feature, value)
                )
        except KeyError:
            require_columns(self.names, row)
            raise
        try:
            return np.frombuffer(bytearray(self._pack(*cells)), np.float32)
        except OverflowError:
            return as_float32(np.array(cells, np.float64))

    @cached_property
    def _pack(self) -> Callable[..., bytes]:
        """Several times as fast as np.array."""
        return partial(struct.pack, f"={len(self.names)}f")

    def raw_numbers(self, column: pa.Array, name: str) -> np.ndarray:
        if name in self._worded:
            return self.notation.without_stand_ins(_FLAG_VALUES[self._codes(self._worded[name], column)])
        return self.notation.numbers(column, name, flag=name in self._flags)

    @cached_property
    def _flags(self) -> set[str]:
        return {feature.name for feature in self.numerical if set(feature.knots) <= {0, 1}}

    @cached_property
    def _worded(self) -> dict[str, Categorical]:
        return {name: Categorical(name, name, ["0", "1"]) for name in self.worded_flags}

    def row_numbers(self, row: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
        """Raw values as float64, NaN where missing."""
        return np.array(self._numbers(row, self._plan(names)), np.float64)

    def _numbers(self, row: Mapping[str, Any], plan: list[tuple[str, bool]]) -> list[float]:
        numbers = [
            value
            if (type(value := row[name]) is float or (type(value) is int and -_INT64 < value < _INT64))
            and plain
            else (math.nan if value is None else self._number(value, name))
            for name, plain in plan
        ]
        if stand_ins := self.notation.stand_ins:
            return [math.nan if float(number) in stand_ins else number for number in numbers]
        return numbers

    def _plan(self, names: Iterable[str]) -> list[tuple[str, bool]]:
        """Each name, and whether a number in that column stands for itself."""
        return [(name, name not in self._worded) for name in names]

    @cached_property
    def _number_plan(self) -> list[tuple[str, bool]]:
        return self._plan(feature.name for feature in self.numerical)

    def _codes(self, feature: Categorical, column: pa.Array) -> np.ndarray:
        """Parses each distinct value once."""
        try:
            if pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            if pa.types.is_floating(column.type):
                column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
                self._refuse_altered_codes(feature, column)
            encoded = pc.dictionary_encode(column, null_encoding="encode")
            distinct, kind = encoded.dictionary, column.type
            if len(distinct) <= _FEW_NAMES and (
                is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
            ):
                codes = np.array(self._looked_up(feature, distinct.to_pylist()), np.int32)
            else:
                codes = self._parsed(feature, distinct)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid, UnicodeDecodeError):
            raise InputError(
                f"Column {feature.name!r} must hold categories, but its type is {column.type}."
            ) from None
        return codes.take(encoded.indices.to_numpy())

    def _parsed(self, feature: Categorical, column: pa.Array) -> np.ndarray:
        return feature.apply(self.notation.categories(column, self._own_words.get(feature.name, ())))

    def _looked_up(self, feature: Categorical, values: Sequence[str | int | None]) -> list[int]:
        """What `_parsed` gives. Arrow spells integers as Python does, and reads "True"."""
        known, codes, unparsed = self._known(feature), [], {}
        for i, value in enumerate(values):
            code = MISSING_CODE if value is None else known.get(text := str(value))
            if code is None and not self.notation.is_plain(text):
                unparsed[i] = text
            codes.append(OTHER_CODE if code is None else code)
        if unparsed:
            parsed = self._parsed(feature, pa.array(unparsed.values(), pa.string()))
            for i, code in zip(unparsed, parsed.tolist(), strict=True):
                codes[i] = code
        return codes

    @cached_property
    def _own_words(self) -> dict[str, list[str]]:
        """For each feature, the words for "missing" that its vocabulary holds, and that are therefore names."""
        usual = replace(self.notation, missing=())
        return {
            feature.name: feature.names.filter(usual.text(feature.names).is_null()).to_pylist()
            for feature in self.categorical
        }

    def _refuse_altered_codes(self, feature: Categorical, floats: pa.Array) -> None:
        """pandas makes floats of a column of digits with a gap. That rounds long codes, and turns 4.10 into 4.1."""
        if (key := (feature.name, floats.type)) not in self._altered:
            names = feature.names.filter(pc.match_substring_regex(feature.names, NUMBER))
            as_floats = names.cast(pa.float64()).cast(floats.type, safe=False)
            altered = pc.not_equal(self.notation.categories(as_floats), names)
            self._altered[key] = names.filter(altered), as_floats.filter(altered)
        names, as_floats = self._altered[key]
        if len(names) and len(met := pc.index_in(floats, as_floats).drop_null()):
            raise InputError(
                f"Column {feature.name!r} holds codes, but it came as floats, which cannot keep one such as "
                f"{names[met[0].as_py()].as_py()!r}. Give it as text: in pandas, read it with "
                f"dtype={{{feature.name!r}: str}}."
            )

    @cached_property
    def _altered(self) -> dict[tuple[str, pa.DataType], tuple[pa.Array, pa.Array]]:
        """By feature and type of float: the names that it alters, and their values. Filled as they are met."""
        return {}

    def _number(self, value: Any, name: str) -> float:
        if name in self._worded:
            if (known := self._flag_words.get(str(value))) is not None:
                return known
        elif isinstance(value, float) or (isinstance(value, int | np.integer) and -_INT64 < value < _INT64):
            return float(value)
        return math.nan if value is None else self.raw_numbers(as_column([value]), name)[0]

    @cached_property
    def _flag_words(self) -> dict[str, float]:
        """What `apply` makes of the usual spellings."""
        words = [*TRUE_WORDS, *FALSE_WORDS, "1.0", "0.0", "nan", ""]
        words = [spell(word) for word in words for spell in (str.lower, str.title, str.upper)]
        return dict(zip(words, self.raw_numbers(pa.array(words), self.worded_flags[0]).tolist(), strict=True))

    def _code(self, feature: Categorical, value: Any) -> int:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return MISSING_CODE
        if isinstance(value, str | int):
            return self._looked_up(feature, [value.value if isinstance(value, Enum) else value])[0]
        return self._codes(feature, as_column([value]))[0]

    def _known(self, feature: Categorical) -> dict[str, int]:
        """What `_parsed` makes of the texts that most rows hold."""
        if feature.name not in self._known_codes:
            texts = [*feature.vocabulary, "True", "False", ""]
            codes = self._parsed(feature, pa.array(texts)).tolist()
            self._known_codes[feature.name] = dict(zip(texts, codes, strict=True))
        return self._known_codes[feature.name]

    @cached_property
    def _known_codes(self) -> dict[str, dict[str, int]]:
        """By feature. Filled as they are met."""
        return {}

    @cached_property
    def _category_plan(self) -> list[tuple[str, dict[str, int], Categorical]]:
        return [(feature.name, self._known(feature), feature) for feature in self.categorical]

    @cached_property
    def curves(self) -> Curves:
        return Curves([feature.curve for feature in self.numerical])

    def zero_scores(self) -> np.ndarray:
        """What a raw zero becomes in each numerical feature: the paper's stand-in for a missing number."""
        return self.curves.overwrite(np.zeros((1, len(self.numerical)), np.float32))[0]

    def to_json(self) -> dict[str, Any]:
        saved = asdict(self)
        del saved["notation"]["fixed"]
        return saved

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "FeatureTransform":
        return FeatureTransform(
            [Numerical(**feature) for feature in saved["numerical"]],
            [Categorical(**feature) for feature in saved["categorical"]],
            Notation.from_json(saved["notation"]),
            tuple(saved.get("worded_flags", ())),
        )
