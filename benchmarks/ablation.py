"""What each part of the default recipe adds, on the first seed's tables of `benchmarks.recovered`, which runs first.

python -m benchmarks.ablation [--cells NAME ...] [--folder DIR] [--only VARIANT ...]
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.cells import CELLS
from benchmarks.recovered import FOLDER, open_plan, run_file, trained_margins
from fraud_models.config.models import MODELS
from fraud_models.data.tables.rows import Rows
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.exact_values import Exactness
from fraud_models.learners.networks.learners import Pretraining, Transformer
from fraud_models.learners.work import Task
from fraud_models.lifecycle.plan import Fit, Plan

TREES, NETWORK = "lgbm-imputed", "ft-small-imputed"


def variants(plan: Plan) -> dict[str, Fit]:
    fits = {fit.model: fit for fit in plan.fits}
    trees, network = fits[TREES], fits[NETWORK]
    labelled = Rows("labelled", "train")
    search = replace(
        trees.work.search, train=labelled, valid=replace(labelled, period="valid"), imputing=None
    )
    task = Task(plan.config, plan.tables, plan.config.seed)
    ssl = Pretraining.of(MODELS["ft-small-ssl"], task)
    # It has the higher learning rate.
    from_scratch = Transformer.of(replace(MODELS[NETWORK], pretraining=None), task)

    def changed(fit: Fit, **changes: object) -> Fit:
        return replace(fit, work=replace(fit.work, **changes))

    return {
        NETWORK: network,
        "no-pre-training": replace(network, work=from_scratch),
        "ssl-alone": changed(network, start=ssl),
        "no-exact-values": changed(network, exactness=Exactness()),
        TREES: trees,
        "no-soft-labels": changed(trees, train=labelled, search=search),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--only", nargs="+", default=[])
    options = parser.parse_args()
    for cell in options.cells:
        plan = open_plan(run_file(options.folder, CELLS[cell], 0).with_suffix(""))
        for name, fit in variants(plan).items():
            if name in options.only or not options.only:
                label, margins = trained_margins(replace(plan, fits=[fit]))
                print(f"{cell:<14}{name:<20}{average_precision(label, margins[fit]):.3f}", flush=True)


if __name__ == "__main__":
    main()
