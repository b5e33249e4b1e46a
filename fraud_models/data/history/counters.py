"""A key's state, and the features that are read from it. Spark, the commands and the live store all call these.

The state is a few counters that decay, so it has one size however busy the key is, and events may be added in any
order. Times are microseconds since 1970, which a float holds exactly. Events are the rows of float64 arrays:

    payments and queries   slot, time, amount
    outcomes               slot, time, since, n_known, n_frauds

A slot is a row of `states`. An outcome adds its counts as they stand at `time`, having decayed from `since`.
A correction is therefore two outcomes: one takes back the earlier label, and one adds the new.
"""

import numpy as np

from fraud_models.compiling import compiled
from fraud_models.data.features.clock import DAY
from fraud_models.data.history.measures import HALF_LIVES, MEASURES, PRESUMED_GENUINE

_RATES = tuple(1 / half_life for half_life in HALF_LIVES.values())
_N = len(_RATES)
_NEGLIGIBLE = 1e-6  # a smaller count is zero, or rounding would decide what a correction leaves

# The places in a state. Payments at the latest time are kept apart, since one at that same time must not see them.
FIRST_PAID, LAST_PAID, _PAID_BEFORE, _LAST_KNOWN, _LAST_FRAUD = range(5)
_TIED, _TIED_PRICED, _TIED_AMOUNT, _LATEST_KNOWN, _LATEST_FRAUDS = range(5, 10)
_COUNT, _PRICED, _AMOUNT, _KNOWN, _FRAUDS, STATE_SIZE = range(10, 10 + 6 * _N, _N)
EMPTY_STATE = np.array([np.inf] + [-np.inf] * 4 + [0.0] * (STATE_SIZE - 5))

N_MEASURES = len(MEASURES)
NO_PAYMENTS, NO_OUTCOMES = np.empty((0, 3)), np.empty((0, 5))


@compiled
def _add_payment(state: np.ndarray, time: float, amount: float) -> None:
    priced = 1.0 if np.isfinite(amount) else 0.0
    amount = abs(amount) if priced else 0.0
    state[FIRST_PAID], late_by = min(state[FIRST_PAID], time), state[LAST_PAID] - time
    if late_by > 0:
        state[_PAID_BEFORE] = max(state[_PAID_BEFORE], time)
        for i in range(_N):
            left = np.exp2(-late_by * _RATES[i])
            state[_COUNT + i] += left
            state[_PRICED + i] += priced * left
            state[_AMOUNT + i] += amount * left
        return
    if late_by < 0:
        for i in range(_N):
            left = np.exp2(late_by * _RATES[i])
            state[_COUNT + i] = (state[_COUNT + i] + state[_TIED]) * left
            state[_PRICED + i] = (state[_PRICED + i] + state[_TIED_PRICED]) * left
            state[_AMOUNT + i] = (state[_AMOUNT + i] + state[_TIED_AMOUNT]) * left
        state[_PAID_BEFORE], state[LAST_PAID] = state[LAST_PAID], time
        state[_TIED] = state[_TIED_PRICED] = state[_TIED_AMOUNT] = 0.0
    state[_TIED] += 1.0
    state[_TIED_PRICED] += priced
    state[_TIED_AMOUNT] += amount


@compiled
def _add_outcome(state: np.ndarray, time: float, since: float, n_known: float, n_frauds: float) -> None:
    now = max(state[_LAST_KNOWN], time)
    for i in range(_N):
        kept = np.exp2((state[_LAST_KNOWN] - now) * _RATES[i])
        left = 1.0 if since == now else np.exp2((since - now) * _RATES[i])
        state[_KNOWN + i] = state[_KNOWN + i] * kept + n_known * left
        state[_FRAUDS + i] = state[_FRAUDS + i] * kept + n_frauds * left
    if now > state[_LAST_KNOWN]:
        state[_LAST_KNOWN], state[_LATEST_KNOWN], state[_LATEST_FRAUDS] = now, 0.0, 0.0
    if since == now:
        state[_LATEST_KNOWN] += n_known
        state[_LATEST_FRAUDS] += n_frauds
    if n_frauds > 0 and since == time:
        state[_LAST_FRAUD] = max(state[_LAST_FRAUD], time)


@compiled
def _days(micros: float) -> float:
    return micros / DAY if 0 <= micros < np.inf else np.nan


@compiled
def _read(state: np.ndarray, time: float, amount: float, features: np.ndarray) -> None:
    """MEASURES, in their order. A payment that is older than the state is read as of the state's own time."""
    now = max(time, state[LAST_PAID], state[_LAST_KNOWN])
    tied = 0.0 if time == state[LAST_PAID] else 1.0
    for i in range(_N):
        left = np.exp2((state[LAST_PAID] - now) * _RATES[i])
        count = (state[_COUNT + i] + tied * state[_TIED]) * left
        priced = (state[_PRICED + i] + tied * state[_TIED_PRICED]) * left
        total = (state[_AMOUNT + i] + tied * state[_TIED_AMOUNT]) * left
        features[i] = count if count > _NEGLIGIBLE else 0.0
        features[_N + i] = amount * priced / total if priced > _NEGLIGIBLE and total > 0 else np.nan
        left = np.exp2((state[_LAST_KNOWN] - now) * _RATES[i])
        known, frauds = state[_KNOWN + i] * left, state[_FRAUDS + i] * left
        frauds = frauds if frauds > _NEGLIGIBLE else 0.0
        features[2 * _N + i] = frauds
        features[3 * _N + i] = frauds / known if known > _NEGLIGIBLE else np.nan
    before = state[LAST_PAID] if tied else state[_PAID_BEFORE]
    features[4 * _N] = _days(now - state[FIRST_PAID]) if before > -np.inf else np.nan
    features[4 * _N + 1] = _days(now - before)
    features[4 * _N + 2] = _days(now - state[_LAST_FRAUD])
    latest = state[_LATEST_KNOWN]
    features[4 * _N + 3] = state[_LATEST_FRAUDS] / latest if latest > 0 else np.nan


@compiled
def add(states: np.ndarray, payments: np.ndarray, outcomes: np.ndarray) -> None:
    """The events may come in any order."""
    for p in range(len(payments)):
        _add_payment(states[int(payments[p, 0])], payments[p, 1], payments[p, 2])
    for o in range(len(outcomes)):
        _add_outcome(
            states[int(outcomes[o, 0])], outcomes[o, 1], outcomes[o, 2], outcomes[o, 3], outcomes[o, 4]
        )


@compiled
def replay(states: np.ndarray, payments: np.ndarray, outcomes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Each query's measures, from the events strictly before it. In the end, `states` holds all the events.

    All three are sorted by slot and then by time.
    """
    features, p, o = np.empty((len(queries), N_MEASURES), np.float32), 0, 0
    for q in range(len(queries)):
        now = queries[q, 0], queries[q, 1]
        while p < len(payments) and (payments[p, 0], payments[p, 1]) < now:
            _add_payment(states[int(payments[p, 0])], payments[p, 1], payments[p, 2])
            p += 1
        while o < len(outcomes) and (outcomes[o, 0], outcomes[o, 1]) < now:
            _add_outcome(
                states[int(outcomes[o, 0])], outcomes[o, 1], outcomes[o, 2], outcomes[o, 3], outcomes[o, 4]
            )
            o += 1
        _read(states[int(now[0])], now[1], queries[q, 2], features[q])
    add(states, payments[p:], outcomes[o:])
    return features


@compiled
def outcome_events(payments: np.ndarray, offsets: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """What each payment's coded outcomes, which are sorted, change in what is known. None counts before its payment."""
    events, n_events = np.empty((2 * (offsets[-1] - offsets[0]), 5)), 0
    for p in range(len(payments)):
        slot, paid_at, end = payments[p, 0], payments[p, 1], offsets[p + 1]
        label, since, heard = -1.0, 0.0, False
        for i in range(offsets[p], end):
            time, kind = max(float(codes[i] // 4), paid_at), codes[i] % 4
            if kind == PRESUMED_GENUINE and heard:
                continue
            heard, new = True, 0.0 if kind == PRESUMED_GENUINE else kind - 1.0
            overruled = i + 1 < end and codes[i + 1] // 4 <= time and codes[i + 1] % 4 != PRESUMED_GENUINE
            if overruled or new == label:
                continue
            if label >= 0:
                events[n_events] = slot, time, since, -1.0, -label
                n_events += 1
            if new >= 0:
                events[n_events] = slot, time, time, 1.0, new
                n_events += 1
            label, since = new, time
    return events[:n_events]


def in_order(events: np.ndarray) -> np.ndarray:
    """The positions of events by slot and then by time."""
    return np.lexsort((events[:, 1], events[:, 0]))


def empty_states(n_slots: int) -> np.ndarray:
    return np.tile(EMPTY_STATE, (n_slots, 1))


def compile_now() -> None:
    """So that the first live payment does not wait for it."""
    add(states := empty_states(1), NO_PAYMENTS, NO_OUTCOMES)
    replay(states, NO_PAYMENTS, NO_OUTCOMES, NO_PAYMENTS)
    outcome_events(NO_PAYMENTS, np.zeros(1, np.int64), np.zeros(0, np.int64))
