"""A run that starts from an earlier period's encoder, against one that pre-trains anew.

python -m benchmarks.earlier_encoder [--cell NAME] [--model NAME] [--seeds N]

The earlier run has the first half of the cell's training rows. Times are processor seconds of training, which leave
out Spark and the start of Ray. It needs TABFRAUD_PUBLIC_DATA.
"""

import argparse
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.cells import CELLS, Laid
from benchmarks.recovered import configure_run, open_plan, trained_margins
from fraud_models.config.schema import Resources
from fraud_models.data.sources.inputs import Inputs
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.learners.networks.learners import Pretraining
from fraud_models.learners.work import Work
from fraud_models.lifecycle.encoders import publish_encoders
from spark_jobs.build_tables import build_tables
from spark_jobs.session import spark_session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=CELLS, default="handbook-0")
    parser.add_argument("--model", default="ft-small-imputed")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    later, settings = CELLS[options.cell].lay(0), [f"models={options.model}", f"seeds={options.seeds}"]
    half = later.valid_from // 2
    earlier = Laid(later.rows.slice(0, later.valid_from), later.categorical, half, half + half // 2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with spark_session(Resources(cpus=1)) as spark, redirect_stdout(None):
            for period, laid in (("earlier", earlier), ("later", later)):
                config = configure_run(folder / period, laid, 0)
                build_tables(spark, config, Inputs.open(config))
            first = open_plan(folder / "earlier", *settings)
            for work in first.work(Pretraining):
                work.do(first.tables, 1)
        publish_encoders(first)
        scores, seconds = {}, {}
        for side, more in {
            "anew": [],
            "earlier encoder": [f"pretrain.start_from={first.config.workdir}"],
        }.items():
            label, margins = trained_margins(plan := open_plan(folder / "later", *settings, *more))
            scores[side] = np.stack(list(margins.values()))
            seconds[side] = {
                kind: sum(w.seconds(plan.tables) for w in plan.work(kind)) for kind in (Work, Pretraining)
            }
    for side, found in paired_bootstrap(label, scores, baseline="anew").items():
        low, high = found.difference_interval
        whole, pretraining = seconds[side].values()
        print(
            f"{side:<16}AP {found.ap:.3f} ({low:+.3f} to {high:+.3f}); {whole:.0f} s, {pretraining:.0f} pre-training"
        )


if __name__ == "__main__":
    main()
