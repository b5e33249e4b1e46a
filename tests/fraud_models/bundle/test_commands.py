import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from sklearn.linear_model import LinearRegression

from fraud_models import load_bundle
from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.score_table import score_table
from fraud_models.cli.app import main
from fraud_models.data.sources.source import Source
from fraud_models.lifecycle.refit import Candidate
from fraud_models.storage.location import Location
from tests.fraud_models.bundle.kept import FOLDER, ROWS

TREES = FOLDER / "trees"


@pytest.fixture
def tabfraud(monkeypatch, capsys, tmp_path):
    """Runs a command in this process and in `tmp_path`, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def tabfraud(*arguments):
        monkeypatch.setattr("sys.argv", ["tabfraud", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return tabfraud


@pytest.mark.parametrize("n_rows", [0, 1, len(ROWS)])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("in.csv", pyarrow.csv.write_csv),
        ("in.parquet", pq.write_table),
        ("delta", lambda t, to: write_deltalake(to, t)),
    ],
)
def test_every_format_scores_in_order(tabfraud, name, write, n_rows):
    write(ROWS[:n_rows], name)
    assert tabfraud("score", TREES, name, "-o", "out.parquet")[0] == 0
    written = pq.read_table("out.parquet")
    assert written.schema.names == ["txn", "score", "decision"]
    assert written["txn"].to_pylist() == ROWS["txn"][:n_rows].to_pylist()
    np.testing.assert_allclose(written["score"], ROWS["trees_score"][:n_rows], atol=1e-6)


def test_a_delta_table_of_many_files_comes_newest_file_first(tabfraud):
    rows = ROWS.take(np.arange(20_000) % len(ROWS)).drop_columns("txn")
    for part in reversed(range(6)):
        write_deltalake(
            "delta", rows.append_column("txn", [np.arange(20_000) + 20_000 * part]), mode="append"
        )
    tabfraud("score", TREES, "delta", "-o", "out.parquet")
    np.testing.assert_array_equal(pq.read_table("out.parquet")["txn"], np.arange(120_000))


def test_text_in_a_delta_table_is_parsed_or_named(tabfraud):
    rows = ROWS.to_pandas().astype({"amount": str})
    write_deltalake("delta", rows)
    assert tabfraud("score", TREES, "delta", "-o", "out.csv", "--reasons")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").score, rows.trees_score, atol=1e-6)
    write_deltalake("delta", rows.assign(amount="lots"), mode="append")
    status, printed = tabfraud("score", TREES, "delta", "-o", "out.csv")
    assert (status, "'amount' holds numbers, but 'lots'" in printed) == (2, True), printed


def test_csv_output_holds_no_formula(tabfraud):
    rows = ROWS.to_pandas().assign(txn="=1+1", channel="@SUM(A1)")
    rows.to_parquet("in.parquet")
    assert tabfraud("score", FOLDER / "network", "in.parquet", "-o", "out.csv", "--reasons")[0] == 0
    cells = pd.read_csv("out.csv", dtype=str).stack()
    assert "'=1+1" in set(cells)
    assert not cells.str.match("[=@+]").any()


@pytest.mark.parametrize(
    ("id_column", "header"), [("score", ["score", "fraud_score"]), (None, ["row", "score"])]
)
def test_the_id_keeps_its_name_or_rows_are_numbered(tmp_path, id_column, header):
    contents = Contents.read(Location(TREES))
    bundle = Bundle(replace(contents, manifest=contents.manifest | {"id_column": id_column}))
    pq.write_table(ROWS.append_column("score", [np.arange(1, len(ROWS) + 1)]), tmp_path / "in.parquet")
    score_table(bundle, Source.open(str(tmp_path / "in.parquet")), Location(tmp_path / "out.parquet"))
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.schema.names == [*header, "decision"]
    assert written[0].to_pylist() == list(range(1, len(ROWS) + 1))
    np.testing.assert_allclose(written[1], ROWS["trees_score"], atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "output", "named"),
    [
        (ROWS.drop_columns("ip_risk"), "out.csv", "'ip_risk'"),
        (ROWS.drop_columns("txn"), "out.csv", "'txn'"),
        (
            ROWS.drop_columns("amount").append_column("amount", [["1"] * 119 + ["lots"]]),
            "out.csv",
            "'amount'",
        ),
        (ROWS, "in.parquet", "replace"),
        (ROWS, "out.xlsx", "out.xlsx"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tabfraud, tmp_path, rows, output, named):
    pq.write_table(rows, "in.parquet")
    status, printed = tabfraud("score", TREES, "in.parquet", "-o", output)
    assert (status, named in printed) == (2, True), printed
    assert [file.name for file in tmp_path.iterdir()] == ["in.parquet"]


def test_a_damaged_bundle_exits_2(tabfraud, tmp_path):
    (shutil.copytree(TREES, tmp_path / "model") / "model.txt").write_text("tree")
    status, printed = tabfraud("score", "model", FOLDER / "rows.csv", "-o", "out.csv")
    assert (status, "model.txt" in printed) == (2, True)


def test_drift_names_what_changed(tabfraud, tmp_path):
    assert tabfraud("drift", TREES, FOLDER / "rows.csv") == (0, "No drift found in 120 rows.\n")
    pq.write_table(ROWS.drop_columns("amount").append_column("amount", pa.nulls(len(ROWS))), "in.parquet")
    status, printed = tabfraud("drift", TREES, "in.parquet", "-o", "drift.json")
    assert (status, "amount: missing in 100.00% of rows" in printed) == (0, True)
    assert json.loads((tmp_path / "drift.json").read_text())["drifted"]
    assert tabfraud("drift", TREES, "in.parquet", "-o", "in.parquet")[0] == 2


def test_a_frame_that_was_joined_from_parts_scores_as_a_whole_one():
    frame, model = ROWS.to_pandas(), load_bundle(TREES)
    pd.testing.assert_frame_equal(model.decide(pd.concat([frame[:50], frame[50:]])), model.decide(frame))


def test_polars_frames_score_as_others_do():
    frame, model = (
        polars.from_arrow(ROWS).with_columns(polars.col("channel").cast(polars.Categorical)),
        load_bundle(TREES),
    )
    np.testing.assert_allclose(model.score(frame), ROWS["trees_score"], atol=1e-6)
    assert model.decide(frame, reasons=True).to_dicts() == model.decide(ROWS, reasons=True).to_pylist()
    assert len(model.score(frame.clear())) == 0


def test_embed_writes_what_the_api_gives_and_a_head_reads_the_score_from(tabfraud, finished, traffic):
    Candidate.of(finished, "ft-small-imputed").tested_bundle.write(Location("model"))
    model, rows = load_bundle("model"), traffic[:300]
    for n_rows in (0, 300):
        pq.write_table(rows[:n_rows], "in.parquet")
        assert tabfraud("embed", "model", "in.parquet", "-o", "out.parquet")[0] == 0
        written = pq.read_table("out.parquet")
        assert (written.schema.names, len(written)) == (["txn", "embedding"], n_rows)
    embeddings = np.array(written["embedding"].to_pylist(), np.float32)
    np.testing.assert_array_equal(embeddings, model.embed(rows))
    np.testing.assert_allclose(embeddings[7], model.embed(rows.to_pylist()[7]), atol=1e-5)
    margins = model.model.margins(*model.transform.apply(rows.combine_chunks().to_batches()[0]))
    assert LinearRegression().fit(embeddings.clip(0), margins).score(embeddings.clip(0), margins) > 0.9999
    assert tabfraud("embed", "model", "in.parquet", "-o", "out.csv")[0] == 2
    status, printed = tabfraud("embed", TREES, FOLDER / "rows.csv", "-o", "trees.parquet")
    assert (status, "tabfraud export" in printed) == (2, True)


def test_export_replaces_only_a_bundle(tabfraud, finished, tmp_path):
    workdir = shutil.copytree(finished.config.workdir, tmp_path / "run")
    config = [Location(finished.config.workdir).parent / "run.yaml", f"--set=workdir={workdir}"]
    for model in ("lgbm-cg", "blend", "ft-small-imputed"):
        assert tabfraud("export", *config, model, "-o", "out")[0] == 0
        assert load_bundle("out").name == model
    assert not (tmp_path / "out/model.txt").exists()
    status, printed = tabfraud("export", *config, "lgbm-rs", "-o", "out")
    assert (status, "Did you mean" in printed) == (2, True)
    status, printed = tabfraud("export", *config, "blend", "-o", workdir / "tables")
    assert (status, "not a bundle" in printed) == (2, True)
