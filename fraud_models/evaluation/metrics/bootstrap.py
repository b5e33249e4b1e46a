"""Paired bootstrap intervals for average precision.

AP depends only on how much weight lies between neighbouring fraud scores. So each row is put in its
bin once, and a block of resamples is one sparse product: [bins, units] @ [units, resamples].
A unit is what is drawn: an entity, or else a row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from fraud_models.evaluation.metrics.ranking import average_precision

MIN_FRAUD_UNITS = 20  # a bootstrap over fewer fraudulent rows or entities takes noise for a difference
_RESAMPLES_PER_BLOCK = 64
_MAX_BLOCK_CELLS = 2**25  # 128 MB of float32


@dataclass(frozen=True)
class Comparison:
    """A model's AP, averaged over seeds, and that minus the baseline's. Intervals are 95%, (low, high)."""

    ap: float
    ap_interval: tuple[float, float]
    difference: float
    difference_interval: tuple[float, float]


def paired_bootstrap(
    label: np.ndarray,
    scores: Mapping[str, np.ndarray],
    *,
    baseline: str,
    weight: np.ndarray | None = None,
    entity: np.ndarray | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Comparison]:
    """Compare each model's scores [n_seeds, N] with the baseline's, on the same resamples of the rows.

    The percentile intervals describe the sampling of test rows; seeds are averaged, not resampled.
    A resample without a fraud has no AP and is drawn again.
    """
    label = np.asarray(label)
    _check(label, scores, baseline, entity, n_resamples)
    ap = {
        name: float(np.mean([average_precision(label, score, weight) for score in per_seed]))
        for name, per_seed in scores.items()
    }

    unit = np.arange(len(label)) if entity is None else np.unique(entity, return_inverse=True)[1]
    by_unit = np.argsort(unit, kind="stable")
    unit_starts = np.concatenate([[0], np.cumsum(np.bincount(unit))]).astype(np.int32)
    mass = np.ones(len(label)) if weight is None else np.asarray(weight)[by_unit] / np.max(weight)
    mass = mass.astype(np.float32)
    fraud = (label[by_unit] == 1) & (mass > 0)
    binned = {name: [_bin(fraud, score[by_unit]) for score in per_seed] for name, per_seed in scores.items()}

    blocks: dict[str, list[np.ndarray]] = {name: [] for name in scores}
    for counts in _resamples(len(unit_starts) - 1, np.unique(unit[by_unit][fraud]), n_resamples, seed):
        for name, per_seed in binned.items():
            aps = [_ap_of_bins(_tally(bins, mass, unit_starts, counts)) for bins in per_seed]
            blocks[name].append(np.mean(aps, axis=0))
    resampled = {name: np.concatenate(parts) for name, parts in blocks.items()}
    return {
        name: Comparison(
            ap=ap[name],
            ap_interval=_interval(resampled[name]),
            difference=ap[name] - ap[baseline],
            difference_interval=_interval(resampled[name] - resampled[baseline]),
        )
        for name in scores
    }


def is_reliable(label: np.ndarray, entity: np.ndarray) -> bool:
    return len(np.unique(entity[label == 1])) >= MIN_FRAUD_UNITS


def _check(
    label: np.ndarray,
    scores: Mapping[str, np.ndarray],
    baseline: str,
    entity: np.ndarray | None,
    n_resamples: int,
) -> None:
    if baseline not in scores:
        raise ValueError(f"The baseline must be one of {list(scores)}, got {baseline!r}.")
    if n_resamples < 1:
        raise ValueError(f"n_resamples must be at least 1, got {n_resamples}.")
    if entity is not None and np.shape(entity) != label.shape:
        raise ValueError(f"entity must have the label's shape {label.shape}, got {np.shape(entity)}.")
    for name, per_seed in scores.items():
        if per_seed.shape[1:] != label.shape or not len(per_seed):
            raise ValueError(f"The scores of {name!r} must be [n_seeds, {len(label)}], got {per_seed.shape}.")


def _bin(fraud: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Twice the number of distinct fraud scores above each row, plus one for a fraud."""
    thresholds = np.unique(score[fraud])
    order = np.argsort(score)
    # Looking up few thresholds among the sorted rows is cheaper than looking up every row.
    edges = np.searchsorted(score, thresholds, sorter=order)
    sizes = np.diff(edges, prepend=0, append=len(score))
    bins = np.empty(len(score), dtype=np.min_scalar_type(2 * len(thresholds) + 1))
    bins[order] = np.repeat(np.arange(2 * len(thresholds), -1, -2), sizes)
    return bins + fraud


def _resamples(n_units: int, fraud_units: np.ndarray, n_resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks [units, resamples] of how often each unit is drawn."""
    rng = np.random.default_rng(seed)
    block_size = int(np.clip(_MAX_BLOCK_CELLS // n_units, 1, _RESAMPLES_PER_BLOCK))
    for start in range(0, n_resamples, block_size):
        # A byte is enough: a unit is drawn 256 times with a probability below 1 / 256!.
        block = np.zeros((min(block_size, n_resamples - start), n_units), dtype=np.uint8)
        for counts in block:
            while not counts[fraud_units].any():
                counts[:] = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
        yield block.T.astype(np.float32, order="C")


def _tally(bins: np.ndarray, mass: np.ndarray, unit_starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The resampled weight in each bin: [thresholds, genuine or fraud, resamples]."""
    n_thresholds = int(bins.max()) // 2 + 1
    membership = csc_array((mass, bins.astype(np.int32), unit_starts), shape=(2 * n_thresholds, len(counts)))
    return (membership @ counts).reshape(n_thresholds, 2, -1)


def _ap_of_bins(tally: np.ndarray) -> np.ndarray:
    genuine, fraud = tally[:, 0], tally[:, 1]
    found = np.cumsum(fraud, axis=0, dtype=np.float64)
    flagged = found + np.cumsum(genuine, axis=0, dtype=np.float64)
    # Where nothing is flagged yet nothing is found either, and the term is zero.
    precision = found / np.maximum(flagged, np.finfo(np.float64).tiny)
    return np.einsum("tr,tr->r", precision, fraud) / found[-1]


def _interval(values: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
