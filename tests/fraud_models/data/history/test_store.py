"""The live store, on its embedded file and on a real Redis server."""

import json
import multiprocessing
import os
import shutil
import signal
import time
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fraud_models import HistoryWarning, InputError, StoreError
from fraud_models.bundle.recording import Recorder
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.history.renewal import Erased
from fraud_models.data.history.store import Store
from fraud_models.storage.location import Location
from fraud_models.storage.sorted_sets import PASSWORD_VARIABLE, File, open_sets
from tests.history_support import (
    MODES,
    START,
    assert_close,
    batch,
    by_definition,
    everything_in,
    fill,
    from_table,
    history_for,
    keep_recording,
    numbered,
    random_log,
    redis_server,
)

pytestmark = pytest.mark.filterwarnings("ignore::fraud_models.HistoryWarning")
LOG, OUTCOMES = random_log(0)


def day(number):
    return START + pd.Timedelta(days=number)


@pytest.fixture(params=["file", "redis"])
def address(request, tmp_path):
    return (
        str(tmp_path / "store.sqlite")
        if request.param == "file"
        else request.getfixturevalue("redis_address")
    )


def measured(store, rows):
    return store.measure(store.history.lookups, store.history.payments(batch(rows)))


def probes(number=13):
    """A row for each account, after the log's end."""
    names = [f"account-{n}" for n in range(9)]
    return pd.DataFrame({"ts": day(number), "payer": names, "payee": names, "amount": 10.0})


def record(store, rows, labels=True):
    for row in rows.to_dict("records"):
        Recorder(store).payment(row)
        if labels and not np.isnan(row["y"]):
            Recorder(store).outcome(row, row["y"], None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(2))
def test_a_replay_agrees_with_the_table_across_a_renewal(address, mode, seed):
    (log, outcomes), history = random_log(seed), history_for(mode, label_delay="2d")
    # A store remembers a payment for the delay and a day, and hears of no later outcome.
    waits = outcomes["at"] - outcomes.id.map(log.set_index("id").ts)
    outcomes = outcomes[waits < pd.Timedelta(days=3)]
    store, found = fill(history, address, log, outcomes, day(4)), []
    live, untold = log[log.ts >= day(4)], outcomes[outcomes["at"] > day(4)]
    for number, row in enumerate(live.to_dict("records")):
        for outcome in untold[untold["at"] < row["ts"]].itertuples() if history.known_at else ():
            Recorder(store).outcome(outcome.id, outcome.y, outcome.at)
        untold = untold[untold["at"] >= row["ts"]]
        if number == 60:  # the tables are a day behind
            fill(history, address, log, outcomes, row["ts"] - pd.Timedelta(days=1))
        found.append(measured(store, pd.DataFrame([row]).astype({"payer": "string", "payee": "string"}))[0])
        record(store, pd.DataFrame([row] * 2), labels=not history.known_at)
    assert_close(found, from_table(history, log, outcomes, live))


@pytest.mark.parametrize("mode", MODES)
def test_events_in_any_order_leave_the_same_counts(address, mode):
    history = history_for(mode)
    store, live = fill(history, address, LOG, OUTCOMES[:0], day(1)), LOG[LOG.ts >= day(1)]
    told = (
        OUTCOMES[OUTCOMES.id.isin(live.id)] if history.known_at else live.dropna(subset="y").assign(at=None)
    )
    events = [*live.to_dict("records"), *told[["id", "y", "at"]].to_dict("records")] * 2
    for event in np.random.default_rng(0).permutation(events):
        recorder = Recorder(store)
        recorder.payment(event) if "ts" in event else recorder.outcome(event["id"], event["y"], event["at"])
    expected = from_table(history, LOG, told if history.known_at else OUTCOMES, probes(17))
    assert_close(measured(store, probes(17))[..., :22], expected[..., :22])


def test_recording_says_whether_anything_changed(address):
    recorder = Recorder(fill(history_for(), address, LOG, OUTCOMES, day(10)))
    new, recent, old = (LOG[LOG.ts < day(n)].iloc[-1].to_dict() for n in (11, 10, 2))
    assert [recorder.payment(row) for row in (new, new, recent, old)] == [True, False, False, False]
    assert [recorder.outcome(new["id"], label, None) for label in (True, True, False)] == [True, False, True]
    assert not recorder.outcome(old["id"], True, None)
    for wrong, complaint in (({"id": None}, "'id' is empty"), ({"ts": "2999-01-01"}, "in the future")):
        with pytest.raises(InputError, match=complaint):
            recorder.payment(new | wrong)
    for label in ("no", pd.NA, None, 2):
        with pytest.raises(InputError, match="True or False"):
            recorder.outcome(new["id"], label, None)
    with pytest.raises(InputError, match="This is a Series"):
        recorder.outcome(pd.Series(new), True, None)
    with pytest.raises(InputError, match="This is a list"):
        recorder.payment([new])


def test_the_source_has_the_last_word_on_a_label_whose_delay_has_passed(address):
    store, rows = (
        fill(history := history_for(), address, LOG, OUTCOMES, day(8)),
        LOG[LOG.ts.between(day(8), day(8.9))],
    )
    record(store, rows.assign(y=1 - rows.y))
    fill(history, address, LOG, OUTCOMES, day(11))
    assert_close(measured(store, probes()), from_table(history, LOG[LOG.ts < day(11)], OUTCOMES, probes()))


def test_without_ids_a_payment_is_known_by_its_content(address):
    history = history_for(id=None)
    store = fill(history, address, LOG, OUTCOMES, day(10))
    record(store, pd.concat([LOG[LOG.ts >= day(8)]] * 2).drop(columns="id"))
    assert_close(measured(store, probes()), from_table(history, LOG, OUTCOMES, probes()))


def test_scoring_changes_nothing_and_no_raw_id_is_stored(address):
    store = fill(history_for(entity="payer"), address, LOG, OUTCOMES, day(10))
    record(store, LOG[LOG.ts >= day(10)])
    first, before = measured(store, probes()), everything_in(address)
    np.testing.assert_array_equal(measured(store, probes()), first)
    assert everything_in(address) == before
    assert b"account-" not in before
    assert b"payment-" not in before


def test_old_rows_are_refused_and_slightly_late_ones_see_the_present(address):
    store = fill(history_for(), address, LOG, OUTCOMES, day(8))
    with pytest.raises(InputError, match=r"older than the history store.*2024-01-09"):
        measured(store, probes(7.9))
    record(store, probes(12).assign(id=list("abcdefghi"), y=np.nan))
    with pytest.warns(HistoryWarning, match="over an hour ahead"):
        assert_close(measured(store, probes(11.5)), measured(store, probes(12 + 1e-10)))
    with pytest.raises(InputError, match=r"older than the history store.*2024-01-13"):
        measured(store, probes(10.5))


@pytest.mark.parametrize("keys", [{"mode": "outcomes"}, {"label_delay": "0"}])
def test_a_row_that_is_scored_again_never_sees_its_own_label(address, keys):
    recorder = Recorder(store := fill(history_for(**keys), address, LOG, OUTCOMES, day(12)))
    first, other, later = map(numbered, (0, 5, 600))
    recorder.payment(first)
    recorder.outcome(first["id"], True, first["ts"] + pd.Timedelta(minutes=2))
    assert measured(store, pd.DataFrame([first]))[0, 0, 14] == 0
    recorder.payment(later)
    assert measured(store, pd.DataFrame([other]))[0, 0, 14] > 0.99
    with pytest.raises(InputError, match="older than the history store"):
        measured(store, pd.DataFrame([first]))


def test_a_server_follows_a_file_that_is_replaced_and_refuses_one_older_than_its_model(tmp_path):
    history, address = history_for(), str(tmp_path / "store")
    serving = fill(history, address, LOG, OUTCOMES, day(8))
    measured(serving, probes())
    with pytest.raises(StoreError, match="before the model's own data"):
        measured(Store(history, address, until=day(9).value // 1000), probes())
    for file in tmp_path.iterdir():
        file.unlink()
    fill(history, address, LOG, OUTCOMES, day(12))
    time.sleep(1.1)
    assert Recorder(serving).payment(numbered(1))
    assert not Recorder(Store(history, address)).payment(numbered(1))


def test_a_store_that_is_not_fed_says_so(address):
    store = fill(history_for(), address, LOG, OUTCOMES, day(8))
    with pytest.warns(HistoryWarning, match="stale"):
        measured(store, probes(12))
    record(store, LOG[LOG.ts >= day(8)])
    with warnings.catch_warnings(action="error"):
        measured(store, probes(12))


def test_a_store_that_is_missing_empty_damaged_or_down_scores_nothing(tmp_path, redis_address):
    (tmp_path / "damaged").write_bytes(b"no database" * 500)
    with redis_server(tmp_path) as stopped:
        fill(history_for(), stopped, LOG, OUTCOMES, day(8))
    complaints = {tmp_path / "absent": "missing", tmp_path / "damaged": "not a database"}
    for address, complaint in (complaints | {redis_address: "holds none", stopped: "out of reach"}).items():
        with pytest.raises(StoreError, match=complaint):
            measured(Store(history_for(), str(address)), probes())


def test_a_password_comes_from_the_environment_alone(tmp_path, redis_address, monkeypatch):
    with pytest.raises(InputError, match=PASSWORD_VARIABLE) as refusal:
        open_sets(redis_address.replace("//", "//:secret@"))
    assert "secret" not in str(refusal.value)
    monkeypatch.setenv(PASSWORD_VARIABLE, "secret")
    with redis_server(tmp_path, "--requirepass", "secret") as address:
        assert measured(fill(history_for(), address, LOG, OUTCOMES, day(12)), probes())[1, 0, 4] > 1


def test_an_erased_entity_leaves_the_store_with_what_was_recorded_of_it(address):
    history, gone = history_for(entity="payer"), "account-1"
    log = LOG
    record(fill(history, address, log, OUTCOMES, day(10)), log[log.ts >= day(10)])
    erased, rest = history.hasher.value(gone, ""), log[log.payer != gone]
    assert f":0:{erased:x}".encode() in everything_in(address)
    store = fill(history, address, rest, OUTCOMES, day(10), Erased(entities={erased}))
    assert_close(measured(store, probes()), from_table(history, rest, OUTCOMES, probes()))
    assert f":0:{erased:x}".encode() not in everything_in(address)  # as a payee of others, it stays


def test_a_store_of_format_1_is_read_and_knows_its_payments(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[3] / "fixtures/store_1", tmp_path / "kept")
    history = Derivation.from_json(json.loads((folder / "derived.json").read_text())).history
    log, outcomes = (pd.read_parquet(folder / f"{name}.parquet") for name in ("log", "outcomes"))
    store = Store(history, str(folder / "history.sqlite"))
    assert not Recorder(store).payment(log.iloc[-1].to_dict())
    assert_close(measured(store, probes()), by_definition(log, outcomes, "chargebacks", probes()))


class Stopping:
    """Real sets, under a process that dies before its nth write."""

    def __init__(self, sets, n_writes):
        self.read, self._sets, self._left = sets.read, sets, n_writes

    def __getattr__(self, name):
        if (left := self._left) == 0:
            raise KeyboardInterrupt
        self._left = left - 1
        return getattr(self._sets, name)


def test_a_renewal_that_is_stopped_anywhere_loses_nothing(tmp_path):
    history, log = history_for(), LOG[LOG.ts < day(8.4)]
    expected = from_table(history, log, OUTCOMES, probes())
    for n_writes in count():
        store = fill(history, address := str(tmp_path / f"{n_writes}/store"), log, OUTCOMES, day(7))
        record(store, log[log.ts >= day(7)])
        try:
            fill(history, address, log, OUTCOMES, day(8), sets=Stopping(File(Location(address)), n_writes))
        except KeyboardInterrupt:
            assert_close(measured(store, probes()), expected)
            assert_close(measured(fill(history, address, log, OUTCOMES, day(8)), probes()), expected)
        else:
            break
    assert n_writes > 8


@pytest.mark.engine
def test_writers_side_by_side_lose_nothing_to_each_other_a_renewal_or_a_kill(address):
    history, context = history_for(), multiprocessing.get_context("spawn")
    store, pipes = (
        fill(history, address, LOG, OUTCOMES, day(10)),
        [context.Pipe(duplex=False) for _ in range(2)],
    )
    # They share a key, and both send each sixth payment.
    writers = [
        context.Process(target=keep_recording, args=(address, range(0, 10**6, step), pipe[1]))
        for step, pipe in zip((2, 3), pipes, strict=True)
    ]
    acknowledged = set()
    for writer, (_, sending) in zip(writers, pipes, strict=True):
        writer.start()
        sending.close()
    acknowledged.update(receiving.recv() for _ in range(100) for receiving, _ in pipes)
    fill(history, address, LOG, OUTCOMES, day(12))
    for writer, (receiving, _) in zip(writers, pipes, strict=True):
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        with suppress(EOFError):
            while True:
                acknowledged.add(receiving.recv())

    recorder = Recorder(store)
    assert not any(recorder.payment(numbered(number)) for number in acknowledged)
    everything = pd.DataFrame(map(numbered, range(max(acknowledged) + 4)))
    record(store, everything, labels=False)  # with any that was stored, but not acknowledged any more
    row = probes(14)[:1].assign(payer="busy", payee="shop-1")
    assert_close(measured(store, row), from_table(history, everything.assign(y=np.nan), OUTCOMES, row))
