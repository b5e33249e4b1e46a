import shutil
from dataclasses import replace

import numpy as np
import pytest

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.export import make_bundle
from fraud_models.bundle.traffic import sample_traffic
from fraud_models.config.schema import Training
from fraud_models.models.plan import Plan
from fraud_models.models.scores import read_scores, scored_rows
from fraud_models.workdir.location import Location
from fraud_models.workdir.rows import read_columns
from fraud_models.workdir.stage import Stage
from tests.support import train_here


@pytest.mark.parametrize(("model", "preset"), [("ft-small-dml", "default"), ("ft-base", "paper")])
def test_other_networks_score_as_they_did_in_training(finished, traffic, tmp_path, model, preset):
    """The paper's fill missing numbers with zero, and have too many heads to be folded."""
    folder = shutil.copytree(finished.tables.stage.folder.path, tmp_path / "tables")
    tables = replace(finished.tables, stage=Stage(Location(folder)))
    settings = {
        "models": (model,),
        "preset": preset,
        "seeds": 1,
        "finetune": Training(epochs=1, batch_size=256),
    }
    train_here(plan := Plan.of(finished.config.model_copy(update=settings), tables))
    bundle = Bundle(make_bundle(plan, plan.fits[0]))
    ids = read_columns(tables, scored_rows(tables)["test"], ["id"])["id"].to_pylist()
    in_training = bundle.calibration(read_scores(plan.fits[0].work.stage(tables), "test"))
    np.testing.assert_allclose(
        bundle.score(traffic.to_pandas().set_index("txn").loc[ids]), in_training, atol=1e-5
    )


def test_a_capped_sample_holds_each_table_in_proportion(finished):
    tables = finished.tables
    labels = [batch["label"] for batch in sample_traffic(tables, "train", 1000, [])]
    counts = np.array([tables.count(table, "train") for table in ("cg", "no_cg", "unlabelled")])
    assert list(map(len, labels)) == pytest.approx(1000 * counts / counts.sum(), abs=1)
    assert labels[-1].null_count == len(labels[-1])
