"""Fits the transform on a sample of the training period."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from fraud_models.config.schema import Data
from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import Notation, is_text
from fraud_models.data.features.transform import Categorical, FeatureTransform, Numerical, as_float32
from fraud_models.data.sources.limits import check_n_categories
from fraud_models.errors import InputError

N_QUANTILES = 1000
N_DISTINCT_KNOTS = 100
MAX_CATEGORIES = 1000
MIN_CATEGORY_ROWS = 5
# Words for "missing" that may also be names, the likeliest last.
_POSSIBLE_NAMES = ("?", "n/a", "none", "na")
RESERVED = ("id", "label", "split", "weight")


def notation_of(data: Data) -> Notation:
    return Notation(data.missing, data.decimal, data.units)


def fit_transform(
    sample: pa.RecordBatch, data: Data, *, typed: bool
) -> tuple[FeatureTransform, dict[str, str]]:
    """Returns the transform for the sample's columns, and the reason for each one that it leaves out."""
    transform, left_out = fit_columns(sample, safe_names(sample.schema.names), data, typed=typed)
    if not transform.names and not data.history:
        raise InputError(
            "No column is left to be a feature: each has a role, is excluded, is empty or holds times."
        )
    return transform, left_out


def with_numbers(
    transform: FeatureTransform, sample: pa.RecordBatch, names: Iterable[str]
) -> FeatureTransform:
    """With these further columns of floats, but for any that is empty."""
    columns = safe_names([*transform.columns, *(names := list(names))])
    values = {name: sample[name].to_numpy(zero_copy_only=False) for name in names}
    added = [Numerical(n, columns[n], *fit_quantiles(v)) for n, v in values.items() if not np.isnan(v).all()]
    return replace(transform, numerical=transform.numerical + added)


def fit_columns(
    sample: pa.RecordBatch, columns: dict[str, str], data: Data, *, typed: bool
) -> tuple[FeatureTransform, dict[str, str]]:
    """`columns` maps each name in the source to that in the tables."""
    notation = notation_of(data)
    numerical, categorical, worded_flags, left_out = [], [], [], {}
    for name, column in columns.items():
        values = sample[name]
        kind = kind_of(values, notation, typed=typed)
        own = [] if name in data.numerical else _names_like_missing(values, notation)
        present = notation.text(values) if is_text(values.type) else values
        empty = kind != "nested" and not present.is_null(nan_is_null=True).false_count
        if kind == "nested":
            left_out[name] = f"its type, {values.type}, is neither a number nor a category"
        elif empty and not own:
            left_out[name] = "it is empty in the training period"
        elif empty or name in data.categorical or (kind == "category" and name not in data.numerical):
            refuse_rounded_codes(values, name)
            categorical.append(Categorical(name, column, fit_vocabulary(notation.categories(values, own))))
        elif kind in ("number", "flag") or name in data.numerical:
            numbers = notation.numbers(values, name, flag=kind == "flag")
            numerical.append(Numerical(name, column, *fit_quantiles(numbers)))
            if kind == "flag" and name not in data.numerical:
                worded_flags.append(name)
        else:
            left_out[name] = "it holds times, and later rows would all lie beyond those seen in training"
    check_n_categories({feature.name: len(feature.vocabulary) for feature in categorical})
    return FeatureTransform(numerical, categorical, notation, tuple(worded_flags)), left_out


def _names_like_missing(values: pa.Array, notation: Notation) -> list[str]:
    """The words for "missing" that are categories here. A column has one way to say that a value is missing.

    That is the empty cell, or a word in `data.missing`, if it has either. Else it is the least likely name.
    """
    if not is_text(values.type):
        return []
    text = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    counts = pc.value_counts(text).flatten()
    absent = notation.text(counts[0]).is_null()
    n_rows = dict(zip(*(part.filter(absent).to_pylist() for part in counts), strict=True))
    certain = {"", *(word.strip().lower() for word in notation.missing)}
    spellings = {word.lower() for word in n_rows}
    if spellings and not spellings & certain:
        ranks = {word: rank for rank, word in enumerate(_POSSIBLE_NAMES)}
        certain.add(min(spellings, key=lambda word: (ranks.get(word, -1), word)))
    return [word for word, n in n_rows.items() if word.lower() not in certain and n >= MIN_CATEGORY_ROWS]


def refuse_rounded_codes(values: pa.Array, name: str) -> None:
    """The model would learn names that no exact code ever matches."""
    if pa.types.is_floating(values.type):
        codes = values.to_numpy(zero_copy_only=False)
        exact_below = 2.0 ** (np.finfo(codes.dtype).nmant + 1)
        if len(rounded := codes[np.isfinite(codes) & (np.abs(codes) > exact_below)]):
            raise InputError(
                f"Column {name!r} holds codes as floats, and one as long as {rounded[0]:.0f} has lost digits. "
                "Export the column again as text or as integers, or list it in data.exclude."
            )


def fit_quantiles(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Knots, and the normal quantile of each one's mid-rank, so that tied values land in their middle."""
    values = as_float32(values)
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return [0.0], [0.0]
    if (only := float(values[0])) == values[-1] and only in (0, 1):
        return [0.0, 1.0], [0 - only, 1 - only]  # a flag may first turn outside the sample, or on a later day

    def spread(among: np.ndarray, n: int) -> np.ndarray:
        return among[np.linspace(0, len(among) - 1, n + 1).round().astype(int)]

    # Knots spread over the distinct values keep the rest of a nearly constant column apart.
    distinct = values[np.append(True, values[1:] != values[:-1])]
    knots = np.union1d(spread(values, N_QUANTILES), spread(distinct, N_DISTINCT_KNOTS))
    mid_ranks = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / 2
    return knots.tolist(), ndtri(mid_ranks / len(values)).tolist()


def fit_vocabulary(names: pa.Array) -> list[str]:
    """The commonest names first."""
    counts = pa.Table.from_struct_array(pc.value_counts(names.drop_null()))
    common = counts.filter(pc.field("counts") >= MIN_CATEGORY_ROWS)
    return common.sort_by([("counts", "descending"), ("values", "ascending")])["values"][
        :MAX_CATEGORIES
    ].to_pylist()


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct name for each column that Delta and SQL accept, and that is none of the tables' own."""
    taken, safe = set(RESERVED), {}
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        candidate = stem = re.sub(r"\W+", "_", plain).strip("_") or "feature"
        number = 1
        while candidate.lower() in taken:
            number += 1
            candidate = f"{stem}_{number}"
        taken.add(candidate.lower())
        safe[name] = candidate
    return safe
