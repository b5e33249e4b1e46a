"""Piecewise-linear curves through float32 knots, flat beyond both ends.

There are three ways to find a value's piece: NumPy for a long column, NumPy for a few rows, and a compiled loop for
any number. They find the same piece and do the same arithmetic, so their results are identical.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fraud_models.compiling import compiled, numba_is_loaded

_MAX_BUCKET_BITS = 16
_BLOCK = 128  # rows
_FEW_ROWS = 1024  # for more, a table of buckets repays its making
_VALUES_AT_ONCE = 16_384  # so that the intermediate arrays stay in the processor's cache


def float_ordinals(values: np.ndarray) -> np.ndarray:
    """int32s in the order of the float32 values. NaN lies beyond either end."""
    return _flipped((values + np.float32(0)).view(np.int32))  # the sum turns -0.0 into 0.0


def _flipped(bits: np.ndarray) -> np.ndarray:
    """A float32's bits as its ordinal, or the reverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@dataclass(frozen=True)
class _Pieces:
    knots: np.ndarray  # float32: where each piece starts
    heights: np.ndarray
    slopes: np.ndarray

    def at(self, piece: np.ndarray, values: np.ndarray) -> np.ndarray:
        """float64. NaN gives NaN, whichever piece it was given."""
        result = np.subtract(values, self.knots.take(piece, mode="clip"), dtype=np.float64)
        result *= self.slopes.take(piece, mode="clip")
        result += self.heights.take(piece, mode="clip")
        return result


class Curve:
    """One curve, for many values."""

    def __init__(self, knots: Sequence[float], heights: Sequence[float]) -> None:
        starts, levels = np.array(knots, np.float32), np.array(heights, np.float64)
        slopes = np.append(np.diff(levels) / np.diff(starts.astype(np.float64)), 0)
        self.pieces = _Pieces(starts, levels, slopes)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """float32 to float32.

        A value's leading bits name a bucket, and a table gives the last knot before that bucket. The few
        knots inside it are then searched without a branch. np.interp mispredicts one at most of its steps.
        """
        knots = self.pieces.knots
        ordinals = float_ordinals(knots).astype(np.int64)
        first, span = int(ordinals[0]), int(ordinals[-1] - ordinals[0])
        shift = max(span.bit_length() - min(len(values).bit_length() + 1, _MAX_BUCKET_BITS), 1)
        buckets = (ordinals[1:] >> shift) - (first >> shift)
        widths = np.diff(buckets, prepend=-1, append=buckets[-1] + 1 if len(buckets) else 0)
        table = np.repeat(np.arange(len(knots), dtype=np.int32), widths)
        n_steps = int(np.unique(buckets, return_counts=True)[1].max(initial=0)).bit_length()
        padded = np.append(knots, np.full(2**n_steps, np.inf, np.float32))

        result = np.empty(len(values), np.float32)
        for start in range(0, len(values), _VALUES_AT_ONCE):
            inside = values[start : start + _VALUES_AT_ONCE].clip(knots[0], knots[-1])
            piece = table.take((float_ordinals(inside) >> shift) - (first >> shift), mode="clip").astype(
                np.intp
            )
            for step in (2**power for power in reversed(range(n_steps))):
                reached = padded[step:].take(piece, mode="clip") <= inside
                piece += reached * step if step > 1 else reached
            result[start : start + _VALUES_AT_ONCE] = self.pieces.at(piece, inside)
        return result


class Curves:
    """A curve for each column. All their knots lie in one rising array, so that a row needs a single search."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        each = [curve.pieces for curve in curves]
        self._curves, sizes = curves, [len(p.knots) for p in each]
        self._lowest, self._highest = (np.array([p.knots[i] for p in each], np.float32) for i in (0, -1))
        self._pieces = _Pieces(
            np.concatenate([np.empty(0, np.float32), *(p.knots for p in each)]),
            np.concatenate([np.empty(0), *(p.heights for p in each)]),
            np.concatenate([np.empty(0), *(p.slopes for p in each)]),
        )
        self._offsets = np.arange(len(each), dtype=np.int64) << 32
        self._keys = float_ordinals(self._pieces.knots) + self._offsets.repeat(sizes)
        bounds = np.cumsum([0, *sizes], dtype=np.uint64)
        self._arrays = (bounds, self._pieces.knots, self._pieces.heights, self._pieces.slopes)

    def overwrite(self, values: np.ndarray) -> np.ndarray:
        """Replaces float32 [B, M], column-major, with the curves' heights there, and returns it."""
        if numba_is_loaded():
            _compiled_loop()(values.T, *self._arrays)
        elif len(values) > _FEW_ROWS:
            for i, curve in enumerate(self._curves):
                values[:, i] = curve(values[:, i])
        else:
            values[:] = self._heights(slice(None), values)
        return values

    def last_at_most(self, columns: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """For each rising curve and height, the largest value that is not taken above it. Both are `float_ordinals`.

        Where there is none, it is the ordinal below that of -inf.
        """
        _, first, index = np.unique(self._offsets[columns] + heights, return_index=True, return_inverse=True)
        columns, heights = columns[first], heights[first]
        lowest, highest = float_ordinals(np.array([-np.inf, np.inf], np.float32)).tolist()
        last = np.full(len(columns), lowest - 1)
        for power in reversed(range(32)):
            tried = np.minimum(last + 2**power, highest).astype(np.int32)
            found = self._heights(columns, _flipped(tried).view(np.float32)).astype(np.float32)
            last = np.where(float_ordinals(found) <= heights, tried, last)
        return last[index]

    def _heights(self, columns: slice | np.ndarray, values: np.ndarray) -> np.ndarray:
        inside = np.minimum(np.maximum(values, self._lowest[columns]), self._highest[columns])
        piece = self._keys.searchsorted(float_ordinals(inside) + self._offsets[columns], "right") - 1
        return self._pieces.at(piece, inside)


@cache
def _compiled_loop() -> Callable[..., None]:
    return compiled(_interpolate)


def _interpolate(
    values: np.ndarray,
    bounds: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """`values` are [M, B]. A block of a column takes each step of a binary search together, with no branch."""
    inside, piece = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.uint64)
    one = np.uint64(1)
    for column in range(len(values)):
        first, end = bounds[column], bounds[column + 1]
        lowest, highest = knots[first], knots[end - one]
        for start in range(0, values.shape[1], _BLOCK):
            n_rows, n_left = min(values.shape[1] - start, _BLOCK), end - first
            for row in range(n_rows):
                value = values[column, start + row]
                value = lowest if value < lowest else value
                inside[row], piece[row] = highest if value > highest else value, first
            while n_left > one:
                half = n_left >> one
                for row in range(n_rows):
                    piece[row] += half * np.uint64(knots[piece[row] + half] <= inside[row])
                n_left -= half
            for row in range(n_rows):
                at = piece[row]
                values[column, start + row] = (np.float64(inside[row]) - knots[at]) * slopes[at] + heights[at]
