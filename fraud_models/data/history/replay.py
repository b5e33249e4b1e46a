"""History features from a whole log: streamed in the order of a key, as in Spark, or held in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history import counters
from fraud_models.data.history.settings import NO_OUTCOME, History, Lookup, Payments
from fraud_models.data.history.span import Span
from fraud_models.errors import InputError


def coded_lists(outcomes: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the codes of a column of sorted lists of outcomes."""
    offsets = np.append(0, np.cumsum(outcomes.value_lengths().fill_null(0).to_numpy(), dtype=np.int64))
    return offsets, np.array(outcomes.flatten(), np.int64)


class Stream:
    """Takes batches whose rows run by key and then by time. It keeps one key's state, and its outcomes to come."""

    def __init__(self) -> None:
        self._key: int | None = None
        self._state, self._waiting = counters.EMPTY_STATE, counters.NO_OUTCOMES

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
        slots = np.append(0, np.cumsum(key[1:] != key[:-1]))
        states, continued = counters.empty_states(slots[-1] + 1), key[0] == self._key
        if continued:
            states[0] = self._state
        events = np.column_stack([slots, time, amount])
        counted = counts & (key != NO_HASH)
        payments = events[counted]
        arriving = counters.outcome_events(payments, *coded_lists(outcomes.filter(counted)))
        arriving = np.concatenate([self._waiting, arriving]) if continued else arriving
        arriving = arriving[counters.in_order(arriving)]
        measures, n_paid, n_arrived = counters.replay(states, payments, arriving, events[asks])

        rest = arriving[n_arrived:][arriving[n_arrived:, 0] == slots[-1]]
        counters.add(states, payments[n_paid:], rest[rest[:, 1] < time[-1]])
        self._key, self._state, self._waiting = key[-1], states[-1], rest[rest[:, 1] >= time[-1]]
        self._waiting[:, 0] = 0
        measures[key[asks] == NO_HASH] = np.nan
        return measures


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
        )[0]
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
        pa.table({"id": history.id_hashes(raw), "code": history.listed_outcomes(raw)}) for raw in outcomes
    ]
    if listed:
        can_have_one = rows.filter((own != NO_OUTCOME) | (not history.presumes_genuine))
        joined = can_have_one.select(["row", "id"]).join(pa.concat_tables(listed), "id", join_type="inner")
        found.append(joined.select(["row", "code"]))
    coded = pa.concat_tables(found).sort_by([("row", "ascending"), ("code", "ascending")])
    return coded["row"].to_numpy().searchsorted(np.arange(len(own) + 1)), np.array(coded["code"])
