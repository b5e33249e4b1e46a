"""Random logs with ties, gaps and corrected labels, and history features by their definition."""

import math
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import redis

from fraud_models.bundle.recording import Recorder
from fraud_models.config.schema import Data
from fraud_models.data.history.renewal import NOTHING, LogBatch, renew
from fraud_models.data.history.replay import HistoryTable
from fraud_models.data.history.settings import NO_OUTCOME, History
from fraud_models.data.history.span import Span
from fraud_models.data.history.store import Store
from fraud_models.storage.location import Location
from fraud_models.storage.sorted_sets import File, is_server

START, DELAY = pd.Timestamp("2024-01-01", tz="UTC"), pd.Timedelta(days=2)
HALF_LIVES = [1 / 24, 1, 7, 30, 365]
KEYS = {"history": ["payer", "payee"], "counterparties": ["payer", "payee"], "amount": "amount"}
MODES = {
    "delay": {},
    "outcomes": {"outcomes": {"source": "o", "known_at": "at"}},
    "chargebacks": {
        "outcomes": {"source": "o", "known_at": "at", "unlisted": "genuine"},
        "blocked": "stopped",
    },
}


def data_for(mode="delay", **keys):
    roles = {"source": "s", "label": "y", "id": "id", "time": "ts", "label_delay": "2d"}
    return Data(**roles | KEYS | MODES[mode] | keys)


def history_for(mode="delay", **keys):
    return History.of(data_for(mode, **keys), "", salt=7)


def random_log(seed, n_rows=150, n_days=12):
    """The payments in order of time, and an outcomes table in which some have none and some several."""
    rng = np.random.default_rng(seed)

    def accounts():
        return np.where(rng.random(n_rows) < 0.1, None, [f"account-{n}" for n in rng.zipf(1.6, n_rows) % 9])

    log = pd.DataFrame(
        {
            "id": [f"payment-{n}" for n in range(n_rows)],
            "ts": START + pd.to_timedelta(np.sort(rng.integers(8 * n_days, size=n_rows)) * 3, "h"),
            "payer": accounts(),
            "payee": accounts(),
            "amount": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(-8, 400, n_rows) / 4),
            "y": rng.choice([0, 1, np.nan], n_rows, p=[0.6, 0.3, 0.1]),
            "stopped": rng.random(n_rows) < 0.15,
        }
    )
    told = log.sample(n_rows, replace=True, random_state=seed)
    waits = pd.to_timedelta(rng.integers(-1, 30, n_rows) * 3, "h")
    outcomes = pd.DataFrame({"id": told.id, "at": told.ts + waits, "y": rng.integers(2, size=n_rows)})
    return log, outcomes.sort_values("at", kind="stable", ignore_index=True)


def label_changes(payment, outcomes, mode):
    """(time, label) whenever what is known of a payment changes."""
    if mode == "delay":
        return [] if math.isnan(payment.y) else [(payment.ts + DELAY, payment.y)]
    if mode == "chargebacks" and payment.stopped:
        return []
    listed = sorted(outcomes.get(payment.id, []))
    if mode == "chargebacks" and not any(at <= payment.ts + DELAY for at, _ in listed):
        listed.insert(0, (payment.ts + DELAY, 0))
    changes = []
    for at, label in {max(at, payment.ts): label for at, label in listed}.items():
        if not changes or changes[-1][1] != label:
            changes.append((at, label))
    return changes


def by_definition(log, outcomes, mode, queries=None):
    """[rows, lookups, measures], with a loop over each row's whole past."""
    listed = {name: list(zip(rows["at"], rows.y, strict=True)) for name, rows in outcomes.groupby("id")}
    payments = [(row, label_changes(row, listed, mode)) for row in log.itertuples()]
    lookups = [("payer", "payer"), ("payee", "payee"), ("payer", "payee"), ("payee", "payer")]

    def measures(row, of, by):
        if pd.isna(key := getattr(row, by)):
            return [np.nan] * 24

        def age(time):
            return (row.ts - time) / pd.Timedelta(days=1)

        def decayed(pairs):
            return np.array(
                [sum(value * 0.5 ** (days / half) for days, value in pairs) for half in HALF_LIVES]
            )

        def ratio(top, bottom, weight):
            usable = (weight > 1e-6) & (bottom > 0)
            return np.where(usable, top / np.where(usable, bottom, 1), np.nan)

        past = [
            (each, changes) for each, changes in payments if getattr(each, of) == key and each.ts < row.ts
        ]
        ages = [age(each.ts) for each, _ in past]
        priced = [(age(each.ts), abs(each.amount)) for each, _ in past if not math.isnan(each.amount)]
        arrived = [[(age(at), label) for at, label in changes if at < row.ts] for _, changes in past]
        current = [changes[-1] for changes in arrived if changes]
        count, n_priced = decayed([(days, 1) for days in ages]), decayed([(days, 1) for days, _ in priced])
        frauds, known = decayed(current), decayed([(days, 1) for days, _ in current])
        frauds, newest = np.where(frauds > 1e-6, frauds, 0), min((days for days, _ in current), default=None)
        return [
            *np.where(count > 1e-6, count, 0),
            *ratio(row.amount * n_priced, decayed(priced), n_priced),
            *frauds,
            *ratio(frauds, known, known),
            max(ages, default=np.nan),
            min(ages, default=np.nan),
            min((days for changes in arrived for days, label in changes if label), default=np.nan),
            np.mean([label for days, label in current if days == newest]) if current else np.nan,
        ]

    rows = log if queries is None else queries
    return np.array([[measures(row, *lookup) for lookup in lookups] for row in rows.itertuples()])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def batch(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def micros(time):
    return float(time.value // 1000)


def from_table(history, log, outcomes, rows):
    span = Span(micros(log.ts.min()), micros(log.ts.max()), np.inf)
    table = HistoryTable(history, span, [batch(log)], [batch(outcomes)] * bool(history.known_at))
    return table.measure(history.lookups, history.payments(batch(rows)))


def fill(history, address, log, outcomes, until, erased=NOTHING, sets=None):
    """Renews a store with the payments before `until`, and the outcomes that were known by then."""
    log = log[log.ts < until].sample(frac=1, random_state=0)
    known = outcomes[outcomes["at"] <= until]
    payments = history.payments(batch(log))
    codes = [[code] * int(code != NO_OUTCOME) for code in history.own_outcomes(batch(log), payments.time)]
    if history.known_at:
        listed = pd.Series(history.listed_outcomes(batch(known)), known.id).groupby(level=0).agg(list)
        can_have = [bool(own) or not history.presumes_genuine for own in codes]
        codes = [
            sorted(own + listed.get(name, []) * can)
            for own, name, can in zip(codes, log.id, can_have, strict=True)
        ]
    rows = LogBatch(payments, pa.array(log.id), pa.array(codes, pa.list_(pa.int64())))
    span = replace(Span(micros(START), micros(until)), stale_after=36 * 3600e6)
    if sets or is_server(address):
        renew(Store(history, address, sets), lambda: [rows], span, str(until), erased)
    else:
        with File.maintained(Location(address)) as file:
            renew(Store(history, address, file), lambda: [rows], span, str(until), erased)
    return Store(history, address)


@contextmanager
def redis_server(folder, *options):
    """A real one on loopback. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(folder)]
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def everything_in(address):
    """The bytes of a store."""
    if not is_server(address):
        return b"".join(Location(file.path).read() for file in Location(address).parent.files())
    client = redis.Redis.from_url(address)
    return b"".join(name + b"".join(client.zrange(name, 0, -1)) for name in sorted(client.keys()))


def numbered(number):
    return {
        "id": number,
        "ts": START + pd.Timedelta(days=12, seconds=number),
        "payer": "busy",
        "payee": f"shop-{number % 5}",
        "amount": 1.0,
    }


def keep_recording(address, numbers, acknowledged):
    recorder = Recorder(Store(history_for(), address))
    for number in numbers:
        recorder.payment(numbered(number))
        acknowledged.send(number)
