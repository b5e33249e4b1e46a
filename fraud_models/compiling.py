"""Compiles numerical loops with Numba, where that is installed. The install for scoring alone leaves it out."""

from collections.abc import Callable
from importlib.util import find_spec

HAS_NUMBA = find_spec("numba") is not None


def compiled[F: Callable](function: F) -> F:
    if not HAS_NUMBA:
        return function
    from numba import njit

    try:
        return njit(function, cache=True, nogil=True)
    except RuntimeError:  # no folder may be written, as in a read-only container
        return njit(function, nogil=True)
