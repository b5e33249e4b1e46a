"""What each part of the default recipe adds, on cells of the protocol.

python -m benchmarks.ablation [--seed N] [--cells NAME ...] [--only VARIANT ...]
"""

import argparse
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from benchmarks.cells import CELLS
from benchmarks.recovered import configure_run, trained_margins
from fraud_models.config.models import MODELS, TRANSFORMER, Model
from fraud_models.config.schema import Resources
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.rows import Rows
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.lifecycle.plan import Fit, Plan
from fraud_models.storage.location import Location
from spark_jobs.build_tables import build_tables
from spark_jobs.session import spark_session

KEPT = "lgbm-imputed"


def variants(plan: Plan) -> dict[str, Fit]:
    trees, *networks = plan.fits
    search, labelled = trees.work.search, Rows("labelled", "train")

    def searching(**changes: object) -> Fit:
        changed = replace(search, **changes)
        return replace(trees, work=replace(trees.work, train=changed.train, search=changed))

    undecided = replace(search.imputing, flag="cg")
    stage = undecided.stage(plan.tables).name
    return {
        KEPT: trees,
        "no soft labels": searching(train=labelled, valid=replace(labelled, period="valid"), imputing=None),
        "no decision column": searching(
            train=replace(search.train, imputed=stage),
            valid=replace(search.valid, imputed=stage),
            imputing=undecided,
        ),
        **{fit.model: fit for fit in networks},
    }


def measure(cell: str, plan: Plan, test: pa.Table, only: list[str]) -> None:
    def show(name: str, fit: Fit) -> None:
        if only and name not in only:
            return
        margins = trained_margins(replace(plan, fits=[fit]), test)[fit]
        print(
            f"{cell:<14}{name:<28}{average_precision(test['true_fraud'].to_numpy(), margins):.3f}", flush=True
        )

    for name, fit in variants(plan).items():
        show(name, fit)
    (Location(plan.config.workdir) / "stages").delete()
    with patch("fraud_models.learners.soft_labels.targets.KNOWN_WEIGHT", 1.0):
        show("known labels weigh 1", plan.fits[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS)[:4])
    parser.add_argument("--only", nargs="+", default=[])
    options = parser.parse_args()
    seed = options.seed
    MODELS["ft-small, soft labels"] = Model(TRANSFORMER, imputed=True, size="small")
    with tempfile.TemporaryDirectory() as folder, spark_session(Resources(cpus=1)) as spark:
        for cell in map(CELLS.get, options.cells):
            laid = cell.lay(seed)
            config = configure_run(Path(folder) / cell.name, laid, "default", seed)
            config = config.model_copy(update={"models": (KEPT, "tabm-imputed", "ft-small, soft labels")})
            with redirect_stdout(None):
                build_tables(spark, config, Inputs.open(config))
            measure(
                cell.name, Plan.of(config, Tables.open(config)), laid.rows.slice(laid.test_from), options.only
            )


if __name__ == "__main__":
    main()
