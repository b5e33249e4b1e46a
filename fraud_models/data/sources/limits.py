"""The most that a table may hold. Beyond these, an engine would run out of memory long after it started."""

from collections.abc import Mapping, Sized

from fraud_models.errors import InputError

MAX_FEATURES = 5_000
MAX_CELL_BYTES = 1_000_000
MAX_CATEGORIES_IN_ALL = 500_000


def check_n_features(features: Sized) -> None:
    if len(features) > MAX_FEATURES:
        raise InputError(
            f"The table has {len(features):,} feature columns, and the limit is {MAX_FEATURES:,}. "
            "List the rest in data.exclude. If they are one-hot columns, give the categories instead."
        )


def check_cell_sizes(longest: Mapping[str, int]) -> None:
    """From each column's largest cell, in bytes."""
    for name, n_bytes in longest.items():
        if n_bytes > MAX_CELL_BYTES:
            raise InputError(
                f"Column {name!r} has a cell of {n_bytes:,} bytes, and the limit for a feature is "
                f"{MAX_CELL_BYTES:,}. List the column in data.exclude."
            )


def check_n_categories(kept: Mapping[str, int]) -> None:
    if (total := sum(kept.values())) > MAX_CATEGORIES_IN_ALL:
        raise InputError(
            f"The categorical columns have {total:,} common values in all, and the limit is "
            f"{MAX_CATEGORIES_IN_ALL:,}. List some, such as {max(kept, key=kept.__getitem__)!r}, in "
            "data.exclude, or in data.numerical if they hold numbers."
        )
