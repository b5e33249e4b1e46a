"""Fills a store from a log while it is in use, and keeps what has been recorded in it meanwhile.

The log goes into the store's idle copy, and then the journal of the copy in use. One write turns everyone to the new
copy, and a last look at the old journal finds what came in between. A kill at any point loses nothing.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraud_models.data.features.clock import DAY
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history import counters
from fraud_models.data.history.replay import coded_lists
from fraud_models.data.history.settings import History, Payments
from fraud_models.data.history.span import Span
from fraud_models.data.history.store import FORMAT, OUTCOME, Header, Names, Record, Store, encoded
from fraud_models.storage.sorted_sets import FOREVER, TIMELESS, Edits, Entry, Read, add_all

_USUAL_DELAY = 30 * DAY  # of outcomes that have times of their own, unless a delay is stated
_ENTRIES_AT_ONCE, _NAMES_AT_ONCE = 10_000, 500


@dataclass(frozen=True)
class LogBatch:
    payments: Payments
    ids: pa.Array
    outcomes: pa.Array  # each payment's, coded and sorted


class Erased(NamedTuple):
    """As hashes."""

    ids: Collection[int] = ()
    entities: Collection[int] = ()


NOTHING = Erased()
Log = Callable[[], Iterable[LogBatch]]  # in any order


def renew(store: Store, log: Log, span: Span, version: str, erased: Erased = NOTHING) -> None:
    """Recorded payments of the `erased` ids and entities are left behind."""
    history, sets = store.history, store.sets
    old = store.header() if sets.read([Names(history).header], FOREVER) else None
    if old and old.draining:
        _drain(store, old, {}, erased)
        old = store.header()
    if old and old.version == version and not any(erased):
        return

    delay = _USUAL_DELAY if history.known_at and history.delay is None else history.delay or 0
    values, first, last = _survey(log, len(history.keys), span.until)
    remembers_from = max(span.until - delay - DAY, first)
    side = 1 - old.side if old else 0
    header = Header(
        FORMAT, side, version, span.until, remembers_from, span.stale_after, last, draining=bool(old)
    )
    sets.drop((names := Names(history, side)).prefix)
    add_all(sets, _entries(history, names, log, values, header))
    copied = _copy_journal(store, 1 - side, header, {}, erased, in_use=False) if old else {}

    def turn(read: Read) -> Edits:
        found = read([names.header], FOREVER)
        latest = max([last, *(Header(*json.loads(value)).latest for _, _, value in found)])
        return Edits(found, [(names.header, TIMELESS, encoded(header._replace(latest=latest)))])

    sets.change(turn)
    if old:
        _drain(store, header, copied, erased)


def _survey(log: Log, n_keys: int, until: float) -> tuple[list[np.ndarray], float, float]:
    """Each key's distinct values, and the first and the last time."""
    found: list[list[np.ndarray]] = [[np.empty(0, np.int64)] for _ in range(n_keys)]
    first, last = until, -np.inf
    for batch in log():
        first, last = min(first, batch.payments.time.min()), max(last, batch.payments.time.max())
        for parts, key in zip(found, batch.payments.keys.T, strict=True):
            parts.append(np.unique(key))
            if sum(map(len, parts[1:])) > len(parts[0]):
                parts[:] = [np.unique(np.concatenate(parts))]
    return [np.unique(np.concatenate(parts)) for parts in found], float(first), float(max(first, last))


def _entries(
    history: History, names: Names, log: Log, values: list[np.ndarray], header: Header
) -> Iterator[list[Entry]]:
    states = [counters.empty_states(len(each)) for each in values]
    n_seen = Counter[int]()
    for batch in log():
        (time, amount, keys), (offsets, codes) = batch.payments, coded_lists(batch.outcomes)
        arriving = counters.outcome_events(
            np.column_stack([np.arange(len(time)), time, amount]), offsets, codes
        )
        rows, is_due = arriving[:, 0].astype(np.intp), arriving[:, 1] < header.until
        for key, distinct, of_key in zip(keys.T, values, states, strict=True):
            slots, due = distinct.searchsorted(key), arriving[is_due]
            due[:, 0] = slots[rows[is_due]]
            counters.add(of_key, np.column_stack([slots, time, amount]), due)

        identities, entries = {}, []
        recent = np.union1d(np.flatnonzero(time >= header.remembers_from), rows[~is_due])
        ids = (
            history.id_hasher.column(batch.ids.take(recent), history.id)
            if history.id
            else np.zeros_like(recent)
        )
        for row, id_hash in zip(recent.tolist(), ids.tolist(), strict=True):
            paid = float(time[row]), float(amount[row]), keys[row].tolist()
            identity = history.identity(id_hash, *paid)
            record = Record(*paid, outcomes=codes[offsets[row] : offsets[row + 1]].tolist())
            entries.append((names.payment(identity), TIMELESS, encoded(record)))
            # Equal rows without ids count apart, as in training, so their waiting outcomes must differ.
            identities[row] = identity + n_seen[identity]
            if not history.distinct_ids:
                n_seen[identity] += 1
        for row, *outcome in arriving[~is_due].tolist():
            value = OUTCOME.pack(*outcome, identities[int(row)])
            entries += [(name, int(outcome[0]), value) for name in names.keys(keys[int(row)].tolist())]
        yield entries
    for position, (distinct, of_key) in enumerate(zip(values, states, strict=True)):
        for start in range(0, len(distinct), _ENTRIES_AT_ONCE):
            part = slice(start, start + _ENTRIES_AT_ONCE)
            found = zip(distinct[part].tolist(), of_key[part], strict=True)
            yield [
                (names.key(position, key), TIMELESS, state.tobytes())
                for key, state in found
                if key != NO_HASH
            ]


def _copy_journal(
    store: Store, side: int, into: Header, done: dict[str, bytes], erased: Erased, *, in_use: bool
) -> dict[str, bytes]:
    """Records again what was recorded in one copy, but for what is `done`. Returns all that it found."""
    journal = [
        value.decode() for _, _, value in store.sets.read([Names(store.history, side).journal], FOREVER)
    ]
    found: dict[str, bytes] = {}
    target = Names(store.history, into.side)
    for start in range(0, len(journal), _NAMES_AT_ONCE):
        part = {
            name: value
            for name, _, value in store.sets.read(journal[start : start + _NAMES_AT_ONCE], FOREVER)
        }
        found |= part
        fresh = {
            int(name.rpartition(":")[2], 16): Record(*json.loads(value))
            for name, value in part.items()
            if done.get(name) != value
        }
        held = {
            name: value
            for name, _, value in store.sets.read([*map(target.payment, fresh), target.prefix], FOREVER)
        }
        for identity, record in fresh.items():
            if stored := held.get(target.payment(identity)):
                # Once the delay has passed, the source's label is the final one.
                is_final = any(code // 4 < into.until for code in Record(*json.loads(stored)).outcomes)
                is_news = bool(record.told) and (bool(store.history.known_at) or not is_final)
            else:  # an outcome whose payment has still not come is dropped, unless it was told a moment ago
                is_news = record.time is not None or (in_use and bool(done))
            if is_news and identity not in erased.ids and record.entity not in erased.entities:
                store.record(identity, record, None if in_use else into)
    return found


def _drain(store: Store, header: Header, done: dict[str, bytes], erased: Erased) -> None:
    _copy_journal(store, 1 - header.side, header, done, erased, in_use=True)
    idle = Names(store.history, 1 - header.side)

    def finish(read: Read) -> Edits:
        found = read([idle.header], FOREVER)
        return Edits(
            found,
            [(idle.header, TIMELESS, encoded(Header(*json.loads(found[0][2]))._replace(draining=False)))],
        )

    store.sets.drop(idle.prefix)
    store.sets.change(finish)
