"""What self-supervised pre-training gains against its number of rows. `benchmarks.recovered` runs first.

python -m benchmarks.unlabelled_rows [--cell NAME] [--rows N ...] [--seeds N] [--folder DIR]

`ft-small-ssl` is pre-trained on a random part of the training traffic, and fine-tuned on the Control Group alone.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.cells import CELLS
from benchmarks.recovered import FOLDER, open_plan, run_file, trained_margins
from fraud_models.data.tables.rows import count
from fraud_models.data.tables.shuffle import Shuffled, rebatch, short_epochs
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.networks.learners import Pretraining
from fraud_models.learners.networks.trainer import NetworkTrainer
from fraud_models.learners.networks.training.schedule import schedule


@dataclass(frozen=True)
class OnFewerRows(Pretraining):
    n_rows: int

    def do(self, tables: Tables, n_threads: int) -> None:
        rows, plan = next(Shuffled(tables, self.train, seed=self.seed).epoch(0, self.n_rows)), self.schedule

        def whole_epoch(number: int):
            return rebatch([rows[np.random.default_rng(number).permutation(len(rows))]], plan.batch_size)

        trainer = NetworkTrainer(tables, torch.device("cpu"))
        trainer.training_batches = lambda _: short_epochs(whole_epoch, plan.steps_per_epoch(len(rows)))
        trainer.train_all({self: self.kind}, timed=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=CELLS, default="handbook-0")
    parser.add_argument("--rows", type=int, nargs="+", default=[0, 10_000, 100_000, 10**9])
    parser.add_argument("--seeds", type=int, default=3, help="of fine-tuning")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    torch.set_num_threads(1)
    folder = run_file(options.folder, CELLS[options.cell], 0).with_suffix("")
    plan = open_plan(folder, "models=ft-small-ssl", f"seeds={options.seeds}")
    usual, labelled = plan.fits[0].work.start, plan.fits[0].work.train
    print(
        f"The CG has {count(plan.tables, labelled):,} rows, {count(plan.tables, labelled.with_label(1)):,} frauds."
    )
    for n_rows in dict.fromkeys(min(each, count(plan.tables, usual.train)) for each in options.rows):
        start = None
        if n_rows:
            own = schedule("ssl", "small", paper=False, n_rows=n_rows)
            start = OnFewerRows(**vars(usual) | {"schedule": own}, n_rows=n_rows)
        fits = [replace(fit, work=replace(fit.work, start=start)) for fit in plan.fits]
        label, margins = trained_margins(replace(plan, fits=fits))
        ap = np.array([average_precision(label, each) for each in margins.values()])
        print(f"{n_rows:>9,} rows: AP {ap.mean():.3f}, by seed {ap.round(3)}", flush=True)


if __name__ == "__main__":
    main()
