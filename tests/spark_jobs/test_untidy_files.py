"""A spreadsheet's export, all the way into the tables. tests/fraud_models/sources takes each habit alone."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models.config.schema import Data
from fraud_models.data.sources import limits
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from spark_jobs.keys import with_keys
from spark_jobs.read import blaming_changes, read_source, require_unchanged
from tests.support import configure, stored_rows

N_ROWS = 600
DATA = {"source": "t.csv", "label": "y", "id": "n", "time": "at", "control_group": "cg", "blocked": "stop"}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    cg, stop = rng.random((2, N_ROWS)) < [[0.5], [0.2]]
    return pd.DataFrame(
        {
            # 007, 07 and 7 are three ids.
            "n": [str(i // 3).zfill(len(str(i // 3)) + i % 3) for i in range(N_ROWS)],
            "at": pd.date_range("2024-01-01", periods=N_ROWS, freq="5h", tz="UTC"),
            "y": pd.Series(rng.integers(0, 2, N_ROWS), dtype="Int8").mask(stop & ~cg),
            "cg": cg.astype(int),
            "stop": stop.astype(int),
            **{
                f"x{i}": pd.Series(rng.normal(size=N_ROWS).round(2)).mask(rng.random(N_ROWS) < 0.1)
                for i in range(6)
            },
            "kind": pd.Series(rng.choice(["web", "app"], N_ROWS)).mask(rng.random(N_ROWS) < 0.1),
        }
    )


@pytest.fixture
def prepare(build, tmp_path):
    def prepare(content, **data):
        content = content.to_csv(index=False).encode() if isinstance(content, pd.DataFrame) else content
        (tmp_path / (DATA | data)["source"]).write_bytes(content)
        config = configure(tmp_path, DATA | data)
        return config, build(config)

    return prepare


def test_every_habit_at_once_gives_the_tables_of_the_clean_file(prepare, frame):
    config, tables = prepare(frame)
    clean, columns, rng = stored_rows(config), tables.transform.columns, np.random.default_rng(1)
    assert clean.index.tolist() == sorted(frame.n)

    spellings = [["0", " FALSE", "No ", "false"], ["1", "True ", " YES", "yes"]]
    for column in ("y", "cg", "stop"):
        frame[column] = [value if pd.isna(value) else rng.choice(spellings[value]) for value in frame[column]]
    forms = [
        lambda t: t.strftime("%Y-%m-%d %H:%M:%S"),
        lambda t: t.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda t: t.tz_convert("Asia/Kolkata").isoformat(),
    ]
    frame["at"] = [rng.choice(forms)(time) for time in frame["at"]]
    frame["kind"] = frame.kind.fillna("None")  # among categories, a second word for "missing" would be a name
    frame = frame.astype(object).mask(frame.isna(), rng.choice(["NA", "null", "?", ""], frame.shape))
    roles = {"n": "Order no.", "at": "Zeit, UTC", "y": "詐欺", "cg": "id", "stop": "bloqué"}
    features = ["label", "weight", "split", "a.b, c", "Größe", "сумма", "_key"]
    renamed = roles | dict(zip(frame.columns[5:], features, strict=True))
    frame = frame.rename(columns=renamed).sample(frac=1, random_state=0)
    for separator in ";\t|":
        lines = frame.to_csv(index=False, sep=separator).splitlines()
        lines[300:300] = ["", separator * (len(frame.columns) - 1)]
        text = "\r\n".join(["Payments, first quarter", "", *lines, "", ""])
        data = {key: roles[name] for key, name in DATA.items() if name in roles}
        config, untidy = prepare(gzip.compress(text.encode("utf-8-sig")), source="t.csv.gz", **data)
        stored = stored_rows(config).rename(columns=dict(zip(untidy.transform.columns, columns, strict=True)))
        assert untidy.transform.names == features
        pd.testing.assert_frame_equal(stored, clean)


@pytest.mark.parametrize(
    ("spell", "message", "setting"),
    [
        (lambda x: f"{x:.2f}".replace(".", ","), r"'x0'.*'-?\d,\d\d'.*data\.decimal", {"decimal": ","}),
        (lambda x: f"{x:.2f}%", r"'x0'.*'-?\d\.\d\d%'.*data\.units", {"units": ["%"]}),
    ],
)
def test_an_ambiguous_number_is_named_with_the_setting_that_resolves_it(
    prepare, frame, spell, message, setting
):
    spelled = frame[["n", "at", "y", "cg", "stop"]].assign(x0=frame.x0.map(spell, na_action="ignore"))
    with pytest.raises(InputError, match=message):
        prepare(spelled)
    (feature,) = prepare(spelled, **setting)[1].transform.numerical
    assert set(feature.knots) <= set(frame.x0.astype(np.float32).astype(float))
    assert len(feature.knots) > 100


def test_an_ambiguous_date_is_too(prepare, frame):
    spelled = frame.assign(at=frame["at"].dt.strftime("%-d/%-m/%Y"))
    with pytest.raises(InputError, match=r"'at' holds '1/1/2024'.*data\.time_format"):
        prepare(spelled)
    stored = stored_rows(prepare(spelled, time_format="d/M/yyyy")[0]).loc[frame.n]
    assert stored._time.tolist() == frame["at"].dt.floor("D").tolist()


def test_numbers_never_become_categories_unannounced(prepare, frame, capsys):
    counts = np.arange(N_ROWS) % 40
    frame = frame.assign(
        x0=[f"{n:03}" for n in counts],
        x1=[f"{n}.5 kg" for n in counts],
        x2=np.where(counts < 34, "none", counts),
    )
    prepare(frame)
    warning = next(line for line in capsys.readouterr().out.splitlines() if "data.numerical" in line)
    assert all(each in warning for each in ("'x0' (such as '000')", "'x1' (such as '0.5 kg')", "'x2'"))
    assert "kind" not in warning

    _, tables = prepare(frame, numerical=["x1", "x2"], categorical=["x0"], units=["kg"], missing=["none"])
    assert "data.numerical" not in capsys.readouterr().out
    assert [feature.knots[-1] for feature in tables.transform.numerical[:2]] == [39.5, 39]


def test_too_many_columns_are_refused_before_spark_reads_any(prepare, frame):
    wide = frame[:5].join(pd.DataFrame(np.zeros((5, limits.MAX_FEATURES - 6), int)))
    with pytest.raises(InputError, match=r"5,001 feature columns.*5,000.*data\.exclude"):
        prepare(wide)


def test_too_large_a_cell_is_refused_unless_it_is_excluded(prepare, frame, tmp_path):
    frame["note"] = ["x" * (limits.MAX_CELL_BYTES + 1), *["y"] * (N_ROWS - 1)]
    with pytest.raises(InputError, match=r"'note' has a cell of 1,000,001 bytes.*data\.exclude"):
        prepare(frame)
    assert not (tmp_path / "run/tables/cg").exists()
    assert len(stored_rows(prepare(frame, exclude=["note"])[0])) == N_ROWS


def test_derived_ids_stay_those_of_earlier_releases(spark):
    """They decide each row's split, and stored tables hold them."""
    rows = [
        (" Yes", 1.5, None),
        ("NA", None, 7),
        ("007", np.nan, 0),
        ("Größe", 1e10, -1),
        (None, 2.0, 1),
        ("", 0.1, 3),
    ]
    events = spark.createDataFrame(rows, "raw_0 string, raw_1 double, raw_2 int")
    events = events.selectExpr("*", "timestamp'2024-01-01' as _time", "1 as label")
    assert sorted(row.id for row in with_keys(events, Data(source="s", label="y")).collect()) == [
        "1683F705C9A2F5D5-1", "2092BC17AED4CDF8-1", "229FCDD6DE4E1E48-1",
        "29D6AD6E23625973-1", "59379A05ACA97A4F-1", "7A336204819703F1-1",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "folders", [("", "2024"), ("2023", "2024/01"), ("day=1", "day=__HIVE_DEFAULT_PARTITION__")]
)
@pytest.mark.parametrize("on_emr", [False, True])
def test_training_reads_the_rows_and_columns_of_a_folder_that_scoring_does(spark, tmp_path, folders, on_emr):
    root = tmp_path / "export=1/traffic"
    for n, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"n": [n]}).to_parquet(root / folder / "part.parquet")
        if on_emr:
            (root / f"{folder or 'gone'}_$folder$").touch()
    source = Source.open(str(root))
    rows = read_source(spark, source, None).toArrow().sort_by("n")
    assert rows["n"].to_pylist() == [0, 1]
    assert rows.to_pydict() == pa.Table.from_batches(source.batches()).sort_by("n").to_pydict()


def test_a_file_with_another_type_than_its_folders_is_named(build, frame, tmp_path):
    (tmp_path / "t").mkdir()
    frame[:300].to_parquet(tmp_path / "t/1.parquet")
    frame[300:].astype({"cg": bool}).to_parquet(tmp_path / "t/2.parquet")
    with pytest.raises(InputError, match=r"same types.*'cg'.*\.parquet"):
        build(configure(tmp_path, DATA | {"source": "t"}))


def test_spark_gets_half_floats_and_integers_that_turn_into_floats(spark, tmp_path):
    (tmp_path / "t").mkdir()
    for n in (1, 2.5):
        pd.DataFrame({"half": np.float16([n]), "n": [n]}).to_parquet(tmp_path / f"t/{n}.parquet")
    rows = read_source(spark, Source.open(str(tmp_path / "t")), Location(tmp_path / "copy.parquet"))
    assert rows.toArrow().to_pydict() == {"half": [1, 2.5], "n": [1, 2.5]}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "escape": '"'}])
def test_csv_that_spark_wrote_is_read_as_it_was(spark, tmp_path, options):
    notes = ['5" screen, "new"', "C:\\temp", 'a\\"b, c', "ends, with\\", "two\nlines", None]
    rows = pa.table({"n": list("012345"), "note": notes, "day": ["1 May", "a/b", None] * 2})
    writer = spark.createDataFrame(rows).repartition(2).write.partitionBy("day")
    writer.options(header=True, **options).csv(str(tmp_path / "t"))
    read = read_source(spark, Source.open(str(tmp_path / "t")), Location(tmp_path / "copy.parquet"))
    assert read.toArrow().sort_by("n").to_pydict() == rows.to_pydict()


@pytest.mark.parametrize("later", [{"n": range(50)}, {"n": ["text"]}])
def test_a_file_that_is_replaced_between_two_passes_is_named(spark, tmp_path, later):
    pd.DataFrame({"n": range(100)}).to_parquet(file := tmp_path / "t.parquet")
    rows = read_source(spark, source := Source.open(str(file)), None)
    assert len(rows.collect()) == 100
    require_unchanged(source, None)
    pd.DataFrame(later).to_parquet(file)

    def finish():
        with blaming_changes(source, None):
            rows.select("n").distinct().collect()
            require_unchanged(source, None)

    with pytest.raises(InputError, match=r"t\.parquet changed while it was being read"):
        finish()
