"""Shuffled training batches from tables of any size, in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from itertools import count as count_up

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import Rows, count, scan_file, to_batch
from fraud_models.data.tables.tables import Tables

GENUINE_PER_FRAUD = 15
BUFFER_CELLS = 8_000_000


class _Tap:
    """Hands out a stream's rows in whatever amounts are asked for."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = iter(batches)
        self._left: list[Batch] = []

    def take(self, n_rows: int) -> list[Batch]:
        taken = []
        while n_rows > 0:
            batch = self._left.pop() if self._left else next(self._batches, None)
            if batch is None:
                break
            if len(batch) > n_rows:
                self._left.append(batch[n_rows:])
            taken.append(batch[:n_rows])
            n_rows -= len(batch)
        return taken


def rebatch(batches: Iterable[Batch], batch_size: int) -> Iterator[Batch]:
    tap = _Tap(batches)
    while parts := tap.take(batch_size):
        yield Batch.concatenate(parts)


def genuine_share(tables: Tables, rows: Rows, at_least: int = 0) -> float:
    """For `thinned`: about GENUINE_PER_FRAUD rows for each fraud and each row without a label, or `at_least`."""
    n_rows = count(tables, rows)
    return min(max(GENUINE_PER_FRAUD * (n_rows - count(tables, rows.with_label(0))), at_least) / n_rows, 1)


def count_thinned(tables: Tables, rows: Rows, share: float) -> int:
    return count(tables, rows) - round((1 - share) * count(tables, rows.with_label(0)))


def thinned(batches: Iterable[Batch], share: float, seed: Sequence[int]) -> Iterator[Batch]:
    """Keeps about `share` of the genuine rows, and more of the heavy ones. Their weights make up for the rest."""
    rng = np.random.default_rng(seed)
    for batch in batches:
        if share < 1:
            chance = np.where(batch.label == 0, np.minimum(share * batch.weight, 1), np.float32(1))
            kept = rng.random(len(batch)) < chance
            batch = replace(batch[kept], weight=batch.weight[kept] / chance[kept])
        yield batch


class Shuffled:
    """Every chosen row once an epoch, in an order that depends only on the seed and the epoch.

    The tables are stored in random order already. An epoch reorders their files, fills a buffer from
    every table in proportion to its size, and shuffles the buffer. Rows that fit one buffer are read once.
    """

    def __init__(self, tables: Tables, rows: Rows, *, seed: int) -> None:
        self._tables, self._rows, self._seed = tables, rows, seed
        self._counts = {table: count(tables, rows, table) for table in rows.parts()}
        self._n_buffers = math.ceil(len(self) * len(tables.columns) / BUFFER_CELLS)
        self._whole: Batch | None = None
        if self._n_buffers == 1:
            self._whole = Batch.concatenate([b for table in self._counts for b in self._read(table, None)])

    def __len__(self) -> int:
        return sum(self._counts.values())

    def epoch(self, epoch: int, batch_size: int) -> Iterator[Batch]:
        return rebatch(self._buffers(epoch), batch_size)

    def endless(self, epoch: int) -> Iterator[Batch]:
        return (buffer for lap in count_up(1) for buffer in self._buffers(epoch, lap))

    def _read(self, table: str, rng: np.random.Generator | None) -> Iterator[Batch]:
        files = self._tables.files(table, self._rows.period)
        for index in rng.permutation(len(files)) if rng else range(len(files)):
            for stored in scan_file(self._tables, self._rows, table, index, self._tables.columns):
                yield to_batch(self._tables, stored)

    def _buffers(self, epoch: int, lap: int = 0) -> Iterator[Batch]:
        rng = np.random.default_rng([self._seed, epoch, lap])
        if self._whole is not None:
            yield self._whole[rng.permutation(len(self))]
            return
        taps = [(_Tap(self._read(table, rng)), n_rows) for table, n_rows in self._counts.items()]
        n = self._n_buffers
        for i in range(n):
            parts = [
                part for tap, n_rows in taps for part in tap.take(n_rows * (i + 1) // n - n_rows * i // n)
            ]
            buffer = Batch.concatenate(parts)
            yield buffer[rng.permutation(len(buffer))]


class WithFrauds:
    """Labelled batches that all hold frauds, for metric learning. Frauds repeat where they are rare."""

    MIN_FRAUD_SHARE = 1 / 16

    def __init__(self, tables: Tables, rows: Rows, *, seed: int) -> None:
        self._genuine = Shuffled(tables, rows.with_label(0), seed=seed)
        self._frauds = Shuffled(tables, rows.with_label(1), seed=seed)

    def __len__(self) -> int:
        return len(self._genuine) + len(self._frauds)

    def epoch(self, epoch: int, batch_size: int) -> Iterator[Batch]:
        share = max(len(self._frauds) / len(self), self.MIN_FRAUD_SHARE)
        n_frauds = min(max(round(batch_size * share), 2), len(self._frauds))
        frauds = _Tap(self._frauds.endless(epoch))
        for genuine in self._genuine.epoch(epoch, max(batch_size - n_frauds, 1)):
            yield Batch.concatenate([genuine, *frauds.take(n_frauds)])


def short_epochs(
    whole_epoch: Callable[[int], Iterator[Batch]], n_steps: int
) -> Callable[[int], Iterator[Batch]]:
    """Epochs of `n_steps` that carry on where the last one ended, so that no row is left unseen for good.

    They must be asked for in rising order, and each read to its end.
    """
    stream, position = chain.from_iterable(map(whole_epoch, count_up())), 0

    def epoch(number: int) -> Iterator[Batch]:
        nonlocal position
        skipped, position = number * n_steps - position, (number + 1) * n_steps
        return islice(stream, skipped, skipped + n_steps)

    return epoch
