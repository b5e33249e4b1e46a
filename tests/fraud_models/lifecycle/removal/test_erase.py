import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from fraud_models import load_bundle
from fraud_models.cli import dry_run
from fraud_models.cli.pipeline import Pipeline
from fraud_models.config.spelling import normal_text
from fraud_models.data.erased import Erased
from fraud_models.data.tables.tables import TABLES, Tables
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.removal.erase import erase, listed_values
from fraud_models.storage.layout import DAILY
from fraud_models.storage.location import Location
from spark_jobs.events import to_events
from spark_jobs.keys import with_keys
from tests.daily_support import day, pipeline, traffic
from tests.support import stored_rows, tabfraud

ROWS = traffic()
EARLY = ROWS[ROWS.in_cg].iloc[100]
TESTED = ROWS[ROWS.in_cg & (ROWS.ts.dt.date == day(16))].iloc[0]
CUSTOMER = ROWS.customer.value_counts().index[0]


def traces(folder, text):
    """The files that hold it, as bytes or as decoded Parquet."""
    found = []
    for file in (file for file in Path(folder).rglob("*") if file.is_file()):
        content = file.read_bytes()
        if content[:4] == content[-4:] == b"PAR1":
            content += str(pq.ParquetFile(file).read().to_pydict()).encode()
        if text.encode() in content:
            found.append(file.relative_to(folder).parts[0])
    return set(found)


def ids(folder):
    return {i for t in TABLES for i in pa.table(DeltaTable(folder / t).scan(["id"]))["id"].to_pylist()}


def open_pipeline(spark, folder, rows=None, **daily):
    return pipeline(spark, folder, rows, strategy="window-lgbm", strategies=["window-lgbm"], **daily)


@pytest.fixture(scope="module")
def used(spark, build, tmp_path_factory):
    """A work directory after a run, a backtest, an update, and a killed command."""
    folder = tmp_path_factory.mktemp("used")
    daily = open_pipeline(spark, folder, ROWS)
    daily.run()
    build(daily.config)  # which leaves an earlier version's files
    daily.backtest()
    daily.update(day(9), force=True)  # the run's model is better
    daily.update(day(14), force=False)
    (folder / "run/tables/cg/part-00009-cut-short.parquet").write_text(f"PAR1 {EARLY.txn}")
    (folder / "run/logs/spark.log").write_text(f"duplicate ids, such as {EARLY.txn}")
    return folder


@pytest.fixture
def copy(used, tmp_path):
    return shutil.copytree(used, tmp_path / "copy")


def test_no_byte_of_an_erased_id_is_left_and_it_never_returns(spark, build, copy):
    source = (copy / "traffic.parquet").read_bytes()
    assert traces(copy / "run", EARLY.txn) == {"tables", "refit", "backtest", "daily", "logs"}
    stores = [copy / "run" / owner / "tables" for owner in ("", "backtest", "daily", "refit")]
    before = list(map(ids, stores))
    (copy / "ids.csv").write_text(f"note,txn\nx, {TESTED.txn}\n")

    done = tabfraud(
        "erase", "run.yaml", "--id", EARLY.txn, "--ids-from", "ids.csv", "--entity", CUSTOMER, cwd=copy
    )

    assert done.returncode == 0, done.stderr
    gone = {EARLY.txn, TESTED.txn, *ROWS.txn[ROWS.customer == CUSTOMER]}
    assert f"Erased {len(gone)} row" in done.stdout
    for text in (EARLY.txn, TESTED.txn, ROWS.txn[ROWS.customer == CUSTOMER].iloc[0], CUSTOMER):
        assert traces(copy / "run", text) == set()
    assert list(map(ids, stores)) == [each - gone for each in before]
    # Bundles keep their tallies.
    assert {file.parent.name for file in (copy / "run").rglob("*.npy")} <= {"model"}
    assert spark.read.format("delta").load(str(stores[2] / "cg")).where("_time is not null").count() > 1000

    daily = open_pipeline(spark, copy)
    daily.update(day(18), force=False)
    build(daily.config)
    assert set(stored_rows(daily.config).index) == set(ROWS.txn) - gone
    assert ids(stores[2]) == set(ROWS.txn[ROWS.ts.dt.date < day(18)]) - gone
    assert (copy / "traffic.parquet").read_bytes() == source


def test_the_models_that_trained_on_a_row_are_listed_and_kept(spark, copy):
    config = open_pipeline(spark, copy).config
    assert erase(config, [ROWS.txn.iloc[-1]], []).models == {}  # too young to have been learned

    def listed(row):
        models = erase(config, [row.txn], []).models
        assert all(models.values())
        return sorted(
            folder.parent.name.split("-")[0] if "2024" not in folder.uri else folder.parent.name
            for folder in models
        )

    # The run's model has a copy for a rollback, and the published one is that of the 14th.
    assert listed(TESTED) == ["report", "run"]
    assert listed(ROWS[ROWS.ts.dt.date == day(9)].iloc[0]) == ["2024-01-14", "report", "run", "run"]
    assert listed(EARLY) == ["2024-01-09", "2024-01-14", "report", "run", "run"]
    unknown = erase(config, ["no such id"], [])
    assert (unknown.n_not_found, set(unknown.models.values())) == (1, {False})
    assert all(load_bundle(folder.uri).name for folder in unknown.models)
    with pytest.raises(InputError, match="lost rows"):
        Tables.open(config)


def test_tables_built_with_another_entity_are_refused_and_not_searched_in_vain(spark, copy):
    config = pipeline(spark, copy, None, {"entity": "merchant"}).config
    with pytest.raises(InputError, match=r"Nothing is erased yet.*data\.entity"):
        erase(config, [], ["m0000"])


def test_a_dry_run_reads_no_erased_row(spark, build, copy, monkeypatch):
    daily, seen = open_pipeline(spark, copy), []
    erase(daily.config, [EARLY.txn], [])
    monkeypatch.setattr(Pipeline, "start", lambda self, *_: build(self.config))
    monkeypatch.setattr(dry_run, "_show", lambda plan: seen.extend(stored_rows(plan.config).index))
    dry_run.show_estimate(daily)
    assert set(seen) == set(ROWS.txn) - {EARLY.txn}


def test_retention_reaches_every_copy(spark, copy):
    daily = open_pipeline(spark, copy, retention="6d")
    daily.update(day(14), force=False)
    assert traces(copy / "run", EARLY.txn) <= {"logs"}
    kept = ROWS[ROWS.ts.dt.date >= day(8)]
    assert ids(copy / "run/tables") == ids(copy / "run/backtest/tables") == set(kept.txn)
    assert Days.open(daily.config, DAILY).with_rows(day(1), day(20))[0] == "2024-01-09"
    assert not list((copy / "run").rglob("*scores*"))


def test_a_lost_key_stops_the_source_from_being_read(spark, copy):
    config = open_pipeline(spark, copy).config
    erase(config, ["a"], [])
    other = copy / "other"
    Erased.open(str(other)).add("id", ["a"])
    assert (
        len({json.loads((f / "erased/hashes.json").read_text())["id"][0] for f in (other, copy / "run")}) == 2
    )
    (copy / "run/erased/key").unlink()
    with pytest.raises(InputError, match="erased rows would be read again"):
        Erased.open(config.workdir)


@pytest.mark.parametrize(
    ("column", "asked"),
    [
        (pa.array([7, 123456789, 8]), ["7", "123456789"]),
        (pa.array([7.0, 123456789.0, 8.0]), ["7", "123456789"]),
        (pa.array([" 7", "123456789.00", "8"]), ["7", "123456789"]),
        (pa.array([7, 123456789, 8]).cast(pa.decimal128(38, 10)), ["7", "123456789"]),
        (pa.array([7, 0, 8]).cast(pa.decimal128(38, 10)), ["7", "0"]),
        (pa.array(["a\u3000", "\u2003b", "c"]), ["a", "\u2003b"]),
        (pa.array([b"\xff\x00", b"ab", b"\xff"]), ["ff00", "6162"]),
    ],
    ids=["integers", "floats", "text", "decimals", "a decimal zero", "padded", "bytes"],
)
@pytest.mark.parametrize("kind", ["id", "entity"])
def test_values_are_erased_however_they_were_saved(spark, tmp_path, column, asked, kind):
    config = pipeline(spark, tmp_path, None).config
    data = config.data.model_copy(update=dict.fromkeys(["time", "control_group", "blocked"]))
    source = pa.table({"txn": column, "customer": column, "is_fraud": [0, 0, 1]})
    rows = spark.createDataFrame(source)

    def events():
        return with_keys(to_events(rows, data, [], Erased.open(config.workdir)), data).toArrow()

    stored = events().select(["id", "label", "_entity", "_time"])
    write_deltalake(tmp_path / "run/tables/cg", stored.append_column("split", pa.array(["train"] * 3)))
    pq.write_table(source[1:2], tmp_path / "list.parquet")
    given = [asked[0], *listed_values(config, kind, str(tmp_path / "list.parquet"))]
    assert normal_text(given[1]) == normal_text(asked[1])
    assert erase(config, *([given, []] if kind == "id" else [[], given])).n_not_found == 0
    assert pa.table(DeltaTable(tmp_path / "run/tables/cg").scan())["label"].to_pylist() == [1]
    assert events()["label"].to_pylist() == [1]


def test_bytes_that_were_erased_by_their_text_stay_out(spark, tmp_path):
    config = pipeline(spark, tmp_path, None).config
    data = config.data.model_copy(update=dict.fromkeys(["time", "control_group", "blocked"]))
    rows = spark.createDataFrame(
        pa.table({"txn": [1, 2], "customer": [b"c-42", b"\xff"], "is_fraud": [0, 0]})
    )
    Erased.open(config.workdir).add("entity", ["c-42"])
    assert to_events(rows, data, [], Erased.open(config.workdir)).toArrow()["id"].to_pylist() == [2]


def test_a_list_of_one_column_may_hold_separators(spark, tmp_path):
    (tmp_path / "list.csv").write_text("customer\nsso|abc\nsso|456\n")
    config = pipeline(spark, tmp_path, None).config
    assert listed_values(config, "entity", str(tmp_path / "list.csv")) == ["sso|abc", "sso|456"]


def test_tables_that_are_built_again_without_a_row_reuse_no_model_that_had_it(spark, build, copy):
    config = open_pipeline(spark, copy).config
    before = build(config).fingerprint
    shutil.rmtree(copy / "run/tables")
    (copy / "run/model/profile.json").write_text("damaged")
    assert erase(config, [EARLY.txn], []).models[Location(copy / "run/model")] is False
    assert build(config).fingerprint != before
