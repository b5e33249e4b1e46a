"""Compiles numerical loops with Numba, where that is installed. The install for scoring alone leaves it out."""

import sys
from collections.abc import Callable
from importlib.util import find_spec

HAS_NUMBA = find_spec("numba") is not None


def numba_is_loaded() -> bool:
    """Importing it takes longer than a short job would gain, but once that is done, one more loop costs little."""
    return HAS_NUMBA and "numba" in sys.modules


def compiled[F: Callable](function: F) -> F:
    if not HAS_NUMBA:
        return function
    from numba import njit

    try:
        return njit(function, cache=True, nogil=True)
    except RuntimeError:  # no folder may be written, as in a read-only container
        return njit(function, nogil=True)
