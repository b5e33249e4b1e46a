"""History features from a whole log: streamed in the order of a key, as in Spark, or held in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history import counters
from fraud_models.data.history.measures import TIME_BITS
from fraud_models.data.history.settings import NO_OUTCOME, History, Lookup, Payments
from fraud_models.data.history.span import Span, warn_of_no_labels
from fraud_models.errors import InputError


def coded_lists(outcomes: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the codes of a column of sorted lists of outcomes."""
    offsets = np.append(0, np.cumsum(outcomes.value_lengths().fill_null(0).to_numpy(), dtype=np.int64))
    return offsets, np.array(outcomes.flatten(), np.int64)


class Stream:
    """Takes batches whose rows run by their key's bucket, and then by time.

    It keeps the states of the last bucket's keys, and their outcomes to come.
    """

    def __init__(self) -> None:
        self._keys, self._states, self._waiting = (
            np.empty(0, np.int64),
            counters.empty_states(0),
            counters.NO_OUTCOMES,
        )

    def measure(
        self,
        key: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        outcomes: pa.Array,
        *,
        asks: np.ndarray,
        counts: np.ndarray,
    ) -> np.ndarray:
        """The measures of each row that `asks`, from the earlier ones that are marked as payments by `counts`."""
        keys, slots = np.unique(np.append(self._keys, key), return_inverse=True)
        kept, slots = slots[: len(self._keys)], slots[len(self._keys) :]
        states = counters.empty_states(len(keys))
        states[kept], self._waiting[:, 0] = self._states, kept[self._waiting[:, 0].astype(np.intp)]

        events, order = np.column_stack([slots, time, amount]), np.argsort(slots, kind="stable")
        paid, asked = order[(counts & (key != NO_HASH))[order]], order[asks[order]]
        payments, measures = events[paid], np.empty((len(key), counters.N_MEASURES), np.float32)
        arriving = np.concatenate(
            [self._waiting, counters.outcome_events(payments, *coded_lists(outcomes.take(paid)))]
        )
        arriving = arriving[counters.in_order(arriving)]
        # Each key that may come again is brought up to the batch's end, and no further.
        stays = keys >> TIME_BITS == key[-1] >> TIME_BITS
        waits = stays[arriving[:, 0].astype(np.intp)] & (arriving[:, 1] >= time[-1])
        measures[asked] = counters.replay(states, payments, arriving[~waits], events[asked])

        self._keys, self._states, self._waiting = keys[stays], states[stays], arriving[waits]
        self._waiting[:, 0] -= stays.argmax()
        measures[key == NO_HASH] = np.nan
        return measures[asks]


@dataclass(frozen=True)
class _KeyLog:
    """One key's events, in order. A slot is a place in `values`."""

    values: np.ndarray
    payments: np.ndarray
    outcomes: np.ndarray

    def measure(self, key: np.ndarray, time: np.ndarray, amount: np.ndarray) -> np.ndarray:
        asked, slots = np.unique(key, return_inverse=True)
        first, end = self.values.searchsorted(asked), self.values.searchsorted(asked, "right")

        def of_asked(events: np.ndarray) -> np.ndarray:
            starts = events[:, 0].searchsorted(first)
            lengths = events[:, 0].searchsorted(end) - starts
            chosen = events[
                np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
            ]
            chosen[:, 0] = np.repeat(np.arange(len(asked)), lengths)
            return np.ascontiguousarray(chosen)

        order = counters.in_order(queries := np.column_stack([slots, time, amount]))
        states, measures = (
            counters.empty_states(len(asked)),
            np.empty((len(key), counters.N_MEASURES), np.float32),
        )
        measures[order] = counters.replay(
            states, of_asked(self.payments), of_asked(self.outcomes), queries[order]
        )
        measures[key == NO_HASH] = np.nan
        return measures


class HistoryTable:
    """A user's log in memory, reduced to times, amounts, hashes and outcomes."""

    def __init__(
        self,
        history: History,
        trained: Span,
        log: Iterable[pa.RecordBatch],
        outcomes: Iterable[pa.RecordBatch],
    ) -> None:
        parts = []
        for raw in log:
            payments = history.payments(raw)
            parts.append((*payments, history.own_outcomes(raw, payments.time), history.id_hashes(raw)))
        if not sum(len(part[0]) for part in parts):
            raise InputError("The history table has no rows. Give the log of earlier payments.")
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        if history.distinct_ids:
            once = np.unique(columns[-1], return_index=True)[1]
            columns = [column[once] for column in columns]
        time, amount, keys, own, ids = columns
        offsets, codes = _with_listed(history, own, ids, outcomes)
        if history.uses_labels and not len(codes):
            warn_of_no_labels()

        self._trained, self._first, self._last = trained, time.min(), time.max()
        self._logs = []
        for key in keys.T:
            values, slots = np.unique(key, return_inverse=True)
            paid = np.column_stack([slots, time, amount])
            arriving = counters.outcome_events(paid, offsets, codes)
            in_order = (np.asfortranarray(each[counters.in_order(each)]) for each in (paid, arriving))
            self._logs.append(_KeyLog(values, *in_order))

    def measure(self, lookups: Sequence[Lookup], payments: Payments) -> np.ndarray:
        """[payments, lookups, measures]"""
        time, amount, keys = map(np.asarray, payments)
        self._trained.warn_of_table(self._first, self._last, time.min(), time.max())
        return np.stack([self._logs[of].measure(keys[:, by], time, amount) for of, by in lookups], axis=1)


def _with_listed(
    history: History, own: np.ndarray, ids: np.ndarray, outcomes: Iterable[pa.RecordBatch]
) -> tuple[np.ndarray, np.ndarray]:
    """Each payment's outcomes, as offsets and codes: its own, and those that the outcomes table lists for it."""
    rows = pa.table({"row": np.arange(len(own)), "id": ids, "code": own})
    found = [rows.filter(own != NO_OUTCOME).select(["row", "code"])]
    listed = [
        pa.table({"id": history.id_hashes(raw, complete=False), "code": history.listed_outcomes(raw)})
        for raw in outcomes
    ]
    if listed:
        can_have_one = rows.filter((own != NO_OUTCOME) | (not history.presumes_genuine))
        joined = can_have_one.select(["row", "id"]).join(pa.concat_tables(listed), "id", join_type="inner")
        found.append(joined.select(["row", "code"]))
    coded = pa.concat_tables(found).sort_by([("row", "ascending"), ("code", "ascending")])
    return coded["row"].to_numpy().searchsorted(np.arange(len(own) + 1)), np.array(coded["code"])
