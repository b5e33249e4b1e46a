import copy
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models import InputError, load_bundle
from tests.fraud_models.bundle.kept import FOLDER, ROWS

ROW = ROWS.to_pylist()[0]
ODD_NUMBERS = [None, np.nan, pd.NA, np.inf, -np.inf, 1e300, -1e300, 10**400, 2**63, 7, -0.0, 5e-324, True]
ODD_NUMBERS += [np.float32(2.5), np.int8(3), Decimal("12.5"), " 12.5 ", "n/a", "", -999, "-999"]
ODD_CATEGORIES = [
    None,
    np.nan,
    pd.NA,
    "never seen",
    " web ",
    "",
    "NULL",
    "yes",
    True,
    np.True_,
    1,
    1.0,
    0.5,
    -999,
]


def test_a_kept_bundle_gives_the_scores_and_decisions_that_it_gave(bundle, kind):
    decided = bundle.decide(ROWS)
    np.testing.assert_allclose(decided["score"], ROWS[f"{kind}_score"], atol=1e-6)
    assert decided["decision"].to_pylist() == ROWS[f"{kind}_decision"].to_pylist()
    assert set(decided["decision"].to_pylist()) == {"allow", "review", "block"}


def test_every_form_of_rows_gives_the_same_scores(bundle):
    frame, expected = ROWS.to_pandas(), bundle.score(ROWS)
    forms = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"channel": "category", "amount": "float32"}),
        frame.astype(str).replace("None", ""),
        frame.astype({"amount": int}).iloc[:, ::-1].assign(extra=[[1]] * len(frame)),
        ROWS.to_pylist(),
        ROWS.to_pydict(),
        ROWS.to_batches()[0],
        pa.concat_tables([ROWS[:7], ROWS[7:]]),
    ]
    for rows in forms:
        np.testing.assert_array_equal(bundle.score(rows), expected)


def test_a_score_does_not_depend_on_its_batch(bundle, kind):
    expected = bundle.decide(ROWS)
    alone = pa.Table.from_pylist([bundle.decide(row) for row in ROWS.to_pylist()])
    np.testing.assert_allclose(alone["score"], expected["score"], atol=1e-5)
    assert alone["decision"] == expected["decision"]
    drawn = np.random.default_rng(0).integers(len(ROWS), size=70_000 if kind == "trees" else 5000)
    np.testing.assert_allclose(bundle.score(ROWS.take(drawn)), expected["score"].take(drawn), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "values"), [("amount", ODD_NUMBERS), ("channel", ODD_CATEGORIES), ("new_device", ODD_CATEGORIES)]
)
def test_odd_values_score_alike_alone_and_in_a_table(bundle, name, values):
    for value in values:
        row = ROW | {name: value}
        alone, (in_table,) = bundle.decide(row, reasons=True), bundle.decide([row], reasons=True).to_pylist()
        assert 0 < alone["score"] < 1, value
        assert json.loads(json.dumps(alone, allow_nan=False)) == alone, value
        assert (alone["score"], alone["decision"]) == (in_table["score"], in_table["decision"]), value
        assert list(alone["reasons"]) == [r for i in "123" if (r := in_table[f"reason_{i}"])], value


def test_a_column_of_mixed_types_is_read_as_text(bundle):
    rows = [ROW | {"amount": value} for value in (1.5, "70", None, 10**400, np.nan)]
    np.testing.assert_allclose(
        bundle.score(pd.DataFrame(rows, dtype=object)), list(map(bundle.score, rows)), atol=1e-6
    )


@pytest.mark.parametrize("rows", [ROWS[:0], ROWS.to_pandas()[:0], []], ids=["arrow", "pandas", "list"])
def test_no_rows_give_no_scores(bundle, rows):
    assert bundle.score(rows).shape == (0,)
    assert len(bundle.decide(rows, reasons=True)) == 0
    assert bundle.drift(rows).flags == []


def test_a_frame_keeps_its_index(bundle):
    frame = ROWS.to_pandas().set_index("txn")[::-1]
    assert bundle.decide(frame).index.equals(frame.index)


@pytest.mark.parametrize("form", [dict, lambda row: [row], lambda row: pd.DataFrame([row])])
def test_faults_name_the_column(bundle, form):
    without = {name: value for name, value in ROW.items() if name != "ip_risk"}
    for row, message in [
        (without | {"IP risk": 1}, "needs the column 'ip_risk'.*Did you mean 'IP risk'"),
        (
            ROW | {"amount": "twelve"},
            "'amount' holds numbers, but 'twelve' is not one. Write it as(?!.*data\\.[a-z])",
        ),
        (ROW | {"amount": pd.Timestamp(0)}, "'amount' must hold numbers"),
        (ROW | {"channel": {"a": 1}}, "'channel' must hold categories"),
    ]:
        with pytest.raises(InputError, match=message):
            bundle.score(form(row))


def test_unusable_rows_are_refused(bundle):
    for rows, message in [
        (np.zeros((2, 6)), "got ndarray"),
        (ROWS.append_column("amount", ROWS["amount"]), "two columns named 'amount'"),
        (ROWS.to_pydict() | {"amount": [1]}, "one length"),
    ]:
        with pytest.raises(InputError, match=message):
            bundle.score(rows)


def test_threads_can_share_a_fresh_bundle(bundle, kind):
    jobs = [*ROWS.to_pylist(), *[pa.concat_tables([ROWS] * 20)] * 4]
    jobs = [jobs[i] for i in np.random.default_rng(0).permutation(len(jobs))]
    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(load_bundle(FOLDER / kind).score, jobs))
    np.testing.assert_array_equal(np.hstack(shared), np.hstack([bundle.score(rows) for rows in jobs]))


def test_the_readme_scores_in_five_lines_without_any_engine(tmp_path):
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    code = re.search(r"## Scoring\n.*?```python\n(.*?)```", readme, re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) == 5
    shutil.copytree(FOLDER / "trees", tmp_path / "runs/demo/model")
    ROWS.to_pandas().to_parquet(tmp_path / "runs/demo/simulated-traffic.parquet")
    code += f"load_bundle({str(FOLDER / 'network')!r}).score(payments)\n"
    code += "import sys; print({'pyspark', 'ray', 'torch'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{ROWS['trees_score'][0].as_py():.6f}" in done.stdout
    assert done.stdout.endswith("set()\n")


@pytest.mark.parametrize("mixin", [str, None])
def test_an_enum_counts_as_its_value(bundle, mixin):
    channel = Enum("Channel", {name.upper(): name for name in ("web", "app")}, type=mixin)
    flag = Enum("Flag", {"ON": 1}, type=int)
    for member in channel:
        row = ROW | {"channel": member, "new_device": flag.ON}
        plain = ROW | {"channel": member.value, "new_device": 1}
        assert bundle.transform.apply_row(row)[1].tolist() == bundle.transform.apply_row(plain)[1].tolist()
        assert bundle.decide(row, reasons=True) == bundle.decide(plain, reasons=True)
        for form in (list, pd.DataFrame):
            assert bundle.score(form([row, row | {"channel": 5}]))[0] == bundle.score([plain, plain])[0]


def test_spaces_around_a_name_make_no_difference(bundle):
    spaced = ROWS.rename_columns({"amount": " amount ", "channel": "\ufeffchannel"})
    for rows in (spaced, spaced.to_pandas(), spaced.to_pylist(), spaced.to_pydict()):
        np.testing.assert_array_equal(bundle.score(rows), bundle.score(ROWS))
    assert bundle.decide(spaced.to_pylist()[0], reasons=True) == bundle.decide(ROW, reasons=True)
    with pytest.raises(InputError, match="two columns named 'amount'"):
        bundle.score(spaced.append_column("amount ", ROWS["amount"]))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_decides_as_its_original(bundle, clone):
    assert clone(bundle).decide(ROWS, reasons=True) == bundle.decide(ROWS, reasons=True)


def test_a_frames_reasons_are_json(bundle):
    frame = ROWS.to_pandas().astype({"ip_risk": "float16"}).assign(amount=np.nan)
    decided = bundle.decide(frame, reasons=True).to_dict("records")
    arrow = pa.table({name: frame[name].to_numpy() for name in bundle.columns})
    assert json.loads(json.dumps(decided, allow_nan=False)) == bundle.decide(arrow, reasons=True).to_pylist()


def test_telemetry_is_off_before_the_runtime_is_imported():
    code = f"""
import os, sys
def stop_if_on(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(3)
sys.addaudithook(stop_if_on)
from fraud_models import load_bundle
load_bundle({str(FOLDER / "network")!r})
print("onnxruntime" in sys.modules)
"""
    bare = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_a_caller_who_imported_the_runtime_first_is_told():
    """The runtime itself starts with telemetry off, so that this test sends nothing."""
    code = "import os, onnxruntime; del os.environ['ORT_DISABLE_TELEMETRY']; import fraud_models"
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=quiet, capture_output=True, text=True)
    assert "set ORT_DISABLE_TELEMETRY=1" in done.stderr
