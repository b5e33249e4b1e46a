"""Each key's state for live scoring: reading it, and recording payments and outcomes.

A key has one sorted set. It holds the state, and the outcomes that count only from a later time. Each recent payment
has a set of its own, by which it is recognised if it comes again. docs/history.md states the rules.
"""

import json
import struct
import time as clock
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fraud_models.data.features.clock import DAY, HOUR, SECOND, shown
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history import counters
from fraud_models.data.history.measures import PRESUMED_GENUINE
from fraud_models.data.history.settings import History, Lookup, Payments
from fraud_models.data.history.span import warn
from fraud_models.errors import InputError, StoreError
from fraud_models.storage.sorted_sets import TIMELESS, Edits, Entry, Read, SortedSets, open_sets
from fraud_models.storage.stage import fingerprint

FORMAT = 1
OUTCOME = struct.Struct("<4dq")  # an outcome event without its slot, and the identity of its payment
_EMPTY = counters.EMPTY_STATE.tobytes()
_NAMES_AT_ONCE = 500
_ALLOWED_LAG = DAY
_CLOCK_STEP = 60 * SECOND
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Query = tuple[int, float, float]
Outcome = tuple[float, float, float, float]


class Header(NamedTuple):
    """What the store says of itself."""

    format: int
    side: int  # which of two copies is in use. The other is filled when the store is renewed
    version: str  # of the tables that it was filled from
    until: float  # they are whole up to here
    remembers_from: float  # earlier payments are in the counters, but cannot be recognised
    stale_after: float
    latest: float  # the time of the latest payment, to within a minute
    draining: bool  # the other copy may still hold a payment that this one lacks


class Record(NamedTuple):
    """A payment. Its time is None as long as only outcomes of it have been recorded."""

    time: float | None = None
    amount: float = np.nan
    keys: Sequence[int] = ()
    entity: int = NO_HASH
    outcomes: Sequence[int] = ()  # coded, from the tables or implied by the payment itself
    told: Sequence[int] = ()  # coded, from `record_outcome`

    def merged(self, other: "Record") -> "Record":
        if self.time is None and not self.told:
            return other
        return (other if self.time is None else self)._replace(told=sorted({*self.told, *other.told}))


def encoded(value: Header | Record) -> bytes:
    return _to_json(value).encode()


class Names:
    """Of the sets of one history."""

    def __init__(self, history: History, side: int = 0) -> None:
        self.header = history.prefix + history.signature
        self.prefix = f"{self.header}:{side}:"
        self.journal = f"{self.prefix}journal"  # the payments that the tables do not hold as they are

    def key(self, position: int, value: int) -> str:
        return f"{self.prefix}{position}:{value:x}"

    def keys(self, values: Sequence[int]) -> list[str]:
        return [self.key(position, value) for position, value in enumerate(values) if value != NO_HASH]

    def decided(self, time: float, keys: Sequence[int]) -> str:
        """This set exists if such a payment has an outcome that a late row could see."""
        return f"{self.prefix}d:{fingerprint(int(time), list(map(int, keys)))}"

    def payment(self, identity: int) -> str:
        return f"{self.prefix}p:{identity:x}"


class _Moved(Exception):
    """The store has been renewed since it was last read."""


class Store:
    def __init__(
        self, history: History, address: str, sets: SortedSets | None = None, until: float = -np.inf
    ) -> None:
        """The store must be whole up to `until`, the end of the tables that its model was made from."""
        self.history, self.address, self.sets, self._until = (
            history,
            address,
            sets or open_sets(address),
            until,
        )
        self._sides = Names(history, 0), Names(history, 1)
        self._last: tuple[bytes, Header | None] = b"", None
        counters.compile_now()

    def __reduce__(self) -> tuple[type, tuple]:
        return Store, (self.history, self.address, None, self._until)

    def header(self) -> Header:
        return self._header_among(self.sets.read([self._sides[0].header], TIMELESS + 1))

    def measure(self, lookups: Sequence[Lookup], payments: Payments) -> np.ndarray:
        """[payments, lookups, measures]. It changes nothing."""
        slots: dict[tuple[int, int], int] = {}
        asked = [
            (slots.setdefault((of, keys[by]), len(slots)), time, amount)
            for time, amount, keys in zip(*payments, strict=True)
            for of, by in lookups
        ]
        latest = max(payments.time)
        header, states, waiting = self._read_keys(list(slots), int(latest))
        queries = np.array(asked)
        self._check_times(header, payments, states[:, counters.LAST_PAID].tolist(), asked)
        if latest > header.latest + header.stale_after:
            warn(
                f"The history store is stale: its latest payment is of {shown(header.latest)}, long before the "
                "rows that are scored. Record each payment, or score with a history table."
            )
        if len(asked) == len(lookups):  # one payment's are in order already
            measures = counters.replay(states, counters.NO_PAYMENTS, waiting, queries)
        else:
            order, measures = (
                counters.in_order(queries),
                np.empty((len(asked), counters.N_MEASURES), np.float32),
            )
            measures[order] = counters.replay(states, counters.NO_PAYMENTS, waiting, queries[order])
        if missing := [slot for (_, value), slot in slots.items() if value == NO_HASH]:
            measures[np.isin(queries[:, 0], missing)] = np.nan
        return measures.reshape(-1, len(lookups), counters.N_MEASURES)

    def record(self, identity: int, given: Record, into: Header | None = None) -> bool:
        """Adds what is new in it, and says whether that changed any count. `into` is a copy that is not in use yet."""
        if given.time is not None and given.time > clock.time() * SECOND + DAY:
            raise InputError(
                f"A payment of {shown(given.time)} lies in the future. Check its {self.history.time!r}."
            )
        changed = False

        def plan(read: Read) -> Edits:
            nonlocal changed
            edits, changed = self._edits(read, identity, given, into)
            return edits

        while True:
            try:
                self.sets.change(plan)
            except _Moved:
                continue
            return changed

    def outcomes_of(self, record: Record) -> list[Outcome]:
        if record.time is None or not (record.outcomes or record.told):
            return []
        codes = [*record.outcomes]
        if record.told and not self.history.known_at:  # the last word holds, and counts after the delay
            codes = [self.history.after_delay(int(record.time), record.told[-1] % 4)]
        elif not self.history.presumes_genuine or any(code % 4 == PRESUMED_GENUINE for code in codes):
            codes = sorted({*codes, *record.told})
        payment, offsets = np.array([[0, record.time, 0]], np.float64), np.array([0, len(codes)])
        return [
            tuple(each[1:]) for each in counters.outcome_events(payment, offsets, np.array(codes)).tolist()
        ]

    def _edits(self, read: Read, identity: int, given: Record, into: Header | None) -> tuple[Edits, bool]:
        names = self._sides[(into or self._last[1] or self.header()).side]
        # Most calls bring a new payment, so its keys are read at once.
        own, keys = names.payment(identity), names.keys(given.keys)
        found = read([names.header, own, *keys], TIMELESS + 1 if given.time is None else int(given.time))
        header = into or self._header_among(found, names)
        stored = [entry for entry in found if entry[0] == own]
        old = Record(*json.loads(stored[0][2])) if stored else Record()
        new, is_new = old.merged(given), old.time is None
        if new.time is None:
            return Edits(stored, [(own, TIMELESS, encoded(new)), (names.journal, 0, own.encode())]), False
        before, after = self.outcomes_of(old), self.outcomes_of(new)
        # With a time of its own, an outcome that changes nothing now may matter once an earlier one is told.
        same = not is_new and (new == old if self.history.known_at else before == after)
        if same or (is_new and new.time < header.remembers_from):
            return Edits(), False

        edits = Edits(stored, [(own, TIMELESS, encoded(new))])
        if not old.told and (is_new or new.told):
            edits.added.append((names.journal, int(new.time), own.encode()))
        if after and after[0][0] <= new.time + _ALLOWED_LAG:
            edits.added.append((names.decided(new.time, new.keys), TIMELESS, b""))
        if new.time > header.latest + _CLOCK_STEP and not into:
            edits.removed.append((names.header, TIMELESS, encoded(header)))
            edits.added.append((names.header, TIMELESS, encoded(header._replace(latest=new.time))))
        if not is_new and (keys := names.keys(new.keys)):
            found = read(keys, TIMELESS + 1)
        if keys:
            entries = [entry for entry in found if entry[0] in keys]
            changes = [(each, -1) for each in before if each not in after]
            changes += [(each, 1) for each in after if each not in before]
            _count(edits, keys, entries, new if is_new else None, changes, identity, header.until)
        return edits, is_new or before != after

    def _read_keys(self, keys: list[tuple[int, int]], before: int) -> tuple[Header, np.ndarray, np.ndarray]:
        """Their states, and their outcomes that have arrived since. A slot is a place in `keys`."""
        while True:
            names = self._sides[(self._last[1] or self.header()).side]
            slots = {names.key(*key): slot for slot, key in enumerate(keys)}
            listed, entries = list(slots), []
            try:
                for start in range(0, len(listed), _NAMES_AT_ONCE):
                    found = self.sets.read([names.header, *listed[start : start + _NAMES_AT_ONCE]], before)
                    header = self._header_among(found, names)
                    entries += found
            except _Moved:
                continue
            return header, *_unpacked(entries, slots)

    def _header_among(self, entries: list[Entry], expected: Names | None = None) -> Header:
        name, (known, header) = self._sides[0].header, self._last
        text = next((value for each, _, value in entries if each == name), None)
        if text is None:
            raise StoreError(
                f"This model needs history, and the store {self.address} holds none for it. `tabfraud run` and "
                "`tabfraud update` fill the store. A history table can take its place."
            )
        if text != known or not header:
            if (fields := json.loads(text))[0] > FORMAT:
                raise InputError(f"The history store {self.address} is of a later release. Upgrade tabfraud.")
            if (header := Header(*fields)).until < self._until:
                raise StoreError(
                    f"The history store {self.address} ends at {shown(header.until)}, before the model's own data. "
                    "Copy a model into a new folder, and never over one that has been in use."
                )
            self._last = text, header
        if expected and expected is not self._sides[header.side]:
            raise _Moved
        return header

    def _check_times(self, header: Header, payments: Payments, paid: list[float], asked: list[Query]) -> None:
        """A row may lag a little behind its keys, which were last `paid` then, but it may never see its own label."""
        if (earliest := min(payments.time)) < header.until:
            raise _too_old(earliest, header.until)
        n_lookups = len(asked) // len(payments.time)
        late = [
            (i // n_lookups, time, paid[slot]) for i, (slot, time, _) in enumerate(asked) if paid[slot] > time
        ]
        for row, time, ahead in late:
            decided = self._sides[header.side].decided(time, payments.keys[row])
            if ahead - time > _ALLOWED_LAG or self.sets.read([decided], TIMELESS + 1):
                raise _too_old(time, ahead)
            if ahead - time > HOUR:
                warn(
                    "Rows were scored as of a later payment of their key, which has been recorded already and is over "
                    "an hour ahead of them. Check the clocks, or score with a history table."
                )


def _too_old(time: float, until: float) -> InputError:
    return InputError(
        f"A row of {shown(time)} is older than the history store, which has the payments and labels up to "
        f"{shown(until)}. Score such rows with a history table: `--history TABLE`, or `history=` in Python."
    )


def _unpacked(entries: list[Entry], slots: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    states, waiting = [_EMPTY] * len(slots), []
    for name, time, value in entries:
        if time != TIMELESS:
            waiting.append((slots[name], *OUTCOME.unpack(value)[:4]))
        elif name in slots:
            states[slots[name]] = value
    outcomes = np.array(sorted(waiting)) if waiting else counters.NO_OUTCOMES
    return np.frombuffer(bytearray().join(states)).reshape(len(slots), -1), outcomes


def _count(
    edits: Edits,
    keys: list[str],
    entries: list[Entry],
    payment: Record | None,
    changes: list[tuple[Outcome, int]],
    identity: int,
    until: float,
) -> None:
    """Adds a new payment, and outcomes that came (1) or went (-1), to these keys.

    An outcome is in the state if it lies before `until` or the key's latest payment. Otherwise it waits in the set.
    """
    states, due = _unpacked(entries, {name: slot for slot, name in enumerate(keys)})
    paid = [(slot, payment.time, payment.amount) for slot in range(len(keys))] if payment else []
    counters.add(states, np.array(paid) if paid else counters.NO_PAYMENTS, due)
    overdue = []
    for slot, name in enumerate(keys):
        for (time, since, n_known, n_frauds), sign in changes:
            if time < max(until, states[slot, counters.LAST_PAID]):
                overdue.append((slot, time, since, sign * n_known, sign * n_frauds))
            else:
                entry = name, int(time), OUTCOME.pack(time, since, n_known, n_frauds, identity)
                (edits.added if sign > 0 else edits.removed).append(entry)
    if overdue:
        counters.add(states, counters.NO_PAYMENTS, np.array(overdue))
    if payment or overdue:
        edits.removed += entries
        edits.added += [(name, TIMELESS, state.tobytes()) for name, state in zip(keys, states, strict=True)]
