"""Piecewise-linear curves through float32 knots, flat beyond both ends.

There are two ways to find a value's piece, one for a long column and one for a single row. They find the
same piece and share the arithmetic, so their results are identical.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_BUCKET_BITS = 16
_VALUES_AT_ONCE = 16_384  # so that the intermediate arrays stay in the processor's cache


def float_ordinals(values: np.ndarray) -> np.ndarray:
    """int32s in the order of the float32 values. NaN lies beyond either end."""
    bits = (values + np.float32(0)).view(np.int32)  # the sum turns -0.0 into 0.0
    bits ^= (bits >> 31) & 0x7FFFFFFF
    return bits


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
    """Many curves, for one value each: all their knots in one rising array, and so a single search."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        each = [curve.pieces for curve in curves]
        self._lowest, self._highest = (np.array([p.knots[i] for p in each], np.float32) for i in (0, -1))
        self._pieces = _Pieces(
            np.concatenate([np.empty(0, np.float32), *(p.knots for p in each)]),
            np.concatenate([np.empty(0), *(p.heights for p in each)]),
            np.concatenate([np.empty(0), *(p.slopes for p in each)]),
        )
        self._offsets = np.arange(len(each), dtype=np.int64) << 32
        self._keys = float_ordinals(self._pieces.knots) + self._offsets.repeat([len(p.knots) for p in each])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """float32 to float32."""
        inside = np.minimum(np.maximum(values, self._lowest), self._highest)
        piece = self._keys.searchsorted(float_ordinals(inside) + self._offsets, "right") - 1
        return self._pieces.at(piece, inside).astype(np.float32)
