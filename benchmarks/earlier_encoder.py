"""A run that starts from an earlier period's encoder, against one that pre-trains anew.

python -m benchmarks.earlier_encoder [--cell NAME] [--models NAME ...] [--seeds N] [--folder DIR]

The later run has the first seed's tables of `benchmarks.recovered`, which runs first, and the earlier one has the first
half of their training rows. Times are processor seconds of training, which leave out Spark and the start of Ray.
"""

import argparse
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.cells import CELLS, Laid
from benchmarks.recovered import FOLDER, configure_run, open_plan, run_file, trained_margins
from fraud_models.config.schema import Resources
from fraud_models.data.sources.inputs import Inputs
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.networks.learners import Pretraining
from fraud_models.learners.work import Work
from fraud_models.lifecycle.encoders import publish_encoders
from spark_jobs.build_tables import build_tables
from spark_jobs.session import spark_session


def compare(earlier: Path, later: Path, settings: list[str]) -> None:
    first = open_plan(earlier, *settings)
    with redirect_stdout(None):
        for work in first.pending(Pretraining):
            work.do(first.tables, 1)
    publish_encoders(first)
    scores, seconds = {}, {}
    for side, more in {
        "anew": [],
        "earlier encoder": [f"pretrain.start_from={first.config.workdir}"],
    }.items():
        label, margins = trained_margins(plan := open_plan(later, *settings, *more))
        scores[side] = np.stack(list(margins.values()))
        seconds[side] = [sum(w.seconds(plan.tables) for w in plan.work(kind)) for kind in (Work, Pretraining)]
    for side, found in paired_bootstrap(label, scores, baseline="anew").items():
        (low, high), (whole, pretraining) = found.difference_interval, seconds[side]
        by_seed = [round(average_precision(label, each), 3) for each in scores[side]]
        print(
            f"  {side:<16}AP {found.ap:.3f} ({low:+.3f} to {high:+.3f}), by seed {by_seed}; "
            f"{whole:.0f} s, {pretraining:.0f} pre-training",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=CELLS, default="handbook-0")
    parser.add_argument("--models", nargs="+", default=["ft-small-imputed", "ft-small-ssl"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    cell, folder = CELLS[options.cell], options.folder.resolve()
    earlier, rows = folder / f"{cell.name}-earlier", cell.lay(0)
    if not (earlier / "run/tables/manifest.json").exists():
        half = rows.valid_from // 2
        config = configure_run(
            earlier, Laid(rows.rows[: rows.valid_from], rows.categorical, half, half + half // 2), 0
        )
        with spark_session(Resources(cpus=1)) as spark, redirect_stdout(None):
            build_tables(spark, config, Inputs.open(config))
    for model in options.models:
        print(model)
        compare(
            earlier, run_file(folder, cell, 0).with_suffix(""), [f"models={model}", f"seeds={options.seeds}"]
        )


if __name__ == "__main__":
    main()
