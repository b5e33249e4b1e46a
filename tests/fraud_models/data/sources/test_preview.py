"""The first rows show every fault that they hold, and none that Spark would let pass."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models.data.checks.times import EPOCH, read_days
from fraud_models.data.erased import Erased
from fraud_models.data.sources import preview
from fraud_models.data.sources.inputs import Inputs
from fraud_models.errors import InputError
from tests.support import configure

N = 300
DATA = {"source": "t.csv", "label": "y", "id": "n", "time": "at", "control_group": "cg", "blocked": "stop"}


@pytest.fixture
def rows():
    n = np.arange(N)
    times = pd.date_range("2024-01-01", periods=N).strftime("%Y-%m-%d %H:%M")
    return pd.DataFrame({"n": n, "at": times, "y": n % 2, "cg": n % 3 == 0, "stop": "no", "x": n / 8}).astype(
        str
    )


@pytest.fixture
def look(tmp_path):
    def look(rows, since=None, until=None, **data):
        rows.to_csv(tmp_path / "t.csv", index=False)
        config = configure(tmp_path, DATA | data)
        return Inputs.open(config).preview(config, since, until)

    return look


def spoil(rows):
    rows.loc[100, ["y", "cg", "stop", "x"]] = ["chargeback", "perhaps", "decline", "1,5"]
    rows.loc[101, "n"] = "100"
    return rows


def test_every_fault_is_reported_together(look, rows):
    assert (
        look(rows) == look(rows.assign(flag=["yes", "no"] * (N // 2)), numerical="flag") == preview.Preview()
    )
    rows.loc[5, ["n", "at"]] = [" ", "11/7/2017 9:30"]
    shown = [
        "'chargeback'",
        "is empty",
        "ids, such as '100'",
        "'11/7/2017 9:30'",
        "'perhaps'",
        "'decline'",
        "'1,5'",
    ]
    faults = look(spoil(rows)).faults
    assert [text for text, fault in zip(shown, faults, strict=True) if text not in fault] == []
    with pytest.raises(InputError, match=r"(?s)data\.entity.*'card'.*data\.amount.*'sum'"):
        look(rows, entity="card", amount="sum")


def test_rows_that_spark_leaves_out_are_no_fault(look, rows, tmp_path):
    spoil(rows)
    assert not look(rows, as_of="2024-04-09").faults
    assert not look(rows, until=date(2024, 4, 9)).faults
    assert not look(rows, since=date(2024, 4, 12)).faults
    assert look(rows, since=date(2024, 4, 1), until=date(2024, 5, 1)).faults
    Erased.open(str(tmp_path / "run")).add("id", ["100"])
    assert not look(rows).faults


def test_a_column_that_later_turns_to_names_is_only_a_note(look, rows, monkeypatch):
    monkeypatch.setattr(preview, "MAX_ROWS", 50)
    rows.loc[20, "x"] = "unknown"
    rows.loc[50:, "x"] = "name " + rows.n
    found = look(rows)
    assert not found.faults
    assert "'unknown' is not one" in found.notes[0]


def test_columns_that_carry_nothing_are_named(look, rows):
    idle = {"shipped": rows["at"], "blank": "", "currency": "EUR", "token": "tok-" + rows.n}
    notes = look(rows.assign(**idle, shop=["a", "b"] * (N // 2))).notes
    assert [note.rpartition(": ")[2] for note in notes] == [f"{name!r}." for name in idle]


def test_the_outcomes_are_read_too_but_open_and_later_cases_pass(look, rows, tmp_path):
    def look_at(*cases):
        pd.DataFrame(cases, columns=["n", "y", "known"]).to_csv(tmp_path / "o.csv", index=False)
        return look(rows, outcomes={"source": "o.csv", "known_at": "known"})

    label, time = look_at((1, "lost", "2024-02-01"), (2, "1", "1 Feb")).faults
    assert ("'lost'" in label, "'1 Feb'" in time) == (True, True)
    assert not look_at((1, "", ""), (2, "lost", "2026-01-01"), (3, "0", "2024-02-01")).faults
    assert "unlisted: genuine" in look_at((1, "1", "2024-02-01")).faults[0]


def test_no_time_is_refused_or_misplaced_that_spark_reads(spark):
    from spark_jobs.roles import time_role

    texts = [
        "2024-03-09",
        "2024/3/9 7:05",
        " 2024-03-09T23:30:00-08:00 ",
        "2024-02-30",
        "9/3/2024",
        "09/03/2024 7:05",
    ]
    texts += [
        "3/13/2024 7:05 pm",
        "20240309",
        "9.3.24",
        "9 Mar 2024",
        "1709942400",
        "1.7e9",
        "",
        "soon",
        "31/2/2024",
    ]
    formats = [
        None,
        "d/M/yyyy",
        "dd/MM/yyyy H:mm",
        "M/d/yyyy h:mm a",
        "yyyyMMdd",
        "d.M.yy",
        "d MMM yyyy",
        "seconds",
    ]
    frame = spark.createDataFrame([(text,) for text in texts], "t string")
    roles = [time_role(frame, "key", "t", each) for each in formats]
    read = frame.select(*(role.value.cast("date") for role in roles)).collect()
    for position, time_format in enumerate(formats):
        theirs = np.array([(row[position] - EPOCH).days if row[position] else np.nan for row in read])
        days, unreadable = read_days(pa.array(texts), time_format)
        assert not np.isnan(theirs).all()
        assert np.isnan(theirs[unreadable]).all()
        assert not (np.abs(days - theirs) > 1).any()
