from pathlib import Path

import nbformat
from nbclient import NotebookClient

# As in a PySpark shell, the environment names the caller's own Spark.
BEFORE = """
import os
os.environ["PYSPARK_GATEWAY_PORT"] = "the caller's"
"""
AFTER = """
import sys, polars
assert not {"pyspark", "ray", "torch"} & set(sys.modules)
assert os.environ["PYSPARK_GATEWAY_PORT"] == "the caller's"
assert list(result.leaderboard.name) == ["lgbm-imputed", "lgbm-cg", "score: incumbent_score"]
for again in (
    fraud_models.run(frame, label="is_fraud", time="ts", workdir="runs/notebook", **quick),
    fraud_models.run(result.config),
):
    assert again.model.release == result.model.release
assert (result.model.score(polars.from_pandas(frame)) == result.model.score(frame)).all()
"""


def test_the_example_goes_from_a_frame_to_a_leaderboard_and_can_be_called_again(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/first_model.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(BEFORE), *notebook.cells, nbformat.v4.new_code_cell(AFTER)]
    NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells[:-1]])
    assert all(words in shown for words in ("Building the tables", "test_ap", "<iframe", "reason_1"))
    assert "Building the tables" not in str(notebook.cells[-1].outputs)
