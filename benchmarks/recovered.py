"""How much of the AP that missing labels cost the default run wins back. docs/results.md gives the protocol.

python -m benchmarks.recovered [--seeds N] [--whole-seeds N] [--cells NAME ...] [--folder DIR] [--processes N]

It needs TABFRAUD_PUBLIC_DATA. Finished runs are kept in the folder and not repeated, so delete it after changing
the code. The jobs are the product's own, on one Spark and without Ray.
"""

import argparse
import os
import shutil
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from datetime import UTC, datetime
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.cells import CELLS, Cell, Laid
from benchmarks.workspace import configure
from fraud_models.config.load import load_config
from fraud_models.config.models import PAPER_ARMS
from fraud_models.config.schema import Config, Resources, Study
from fraud_models.data.batch import Batch
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.lifecycle.choice import Choice
from fraud_models.lifecycle.plan import Fit, Plan, train_here
from fraud_models.lifecycle.trained import Trained
from ray_jobs.cluster import WORKER_ENVIRONMENT

SMALL_SHARE = 0.3
N_SEEDS = 3
KINDS = ("truth", "default", "paper")  # of runs
RIVALS = (*(f"paper {name}" for name in PAPER_ARMS), "ft-small-ssl")
BASELINE, EVERY_LABEL, RECOMMENDED, SMALL = "paper lgbm-cg", "every label", "recommended", "on 30% of the CG"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, choices=range(1, N_SEEDS + 1), default=N_SEEDS)
    parser.add_argument(
        "--whole-seeds",
        type=int,
        default=N_SEEDS,
        help="later seeds leave out lgbm-pooled, lgbm-sr and the 30%% run, which take two thirds of the time",
    )
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--folder", type=Path, default=Path("runs/recovered"))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    cells, folder = [CELLS[name] for name in options.cells], options.folder.resolve()
    runs: dict[Path, tuple[Cell, str, int]] = {}
    for seed, cell, kind in product(range(options.seeds), cells, KINDS):
        file = run_file(folder, cell, kind, seed)
        needed = (
            {"default": SMALL, "paper": "lgbm-sr"}.get(kind, "label")
            if seed < options.whole_seeds
            else "label"
        )
        if not file.exists() or needed not in np.load(file):
            runs.setdefault(file, (cell, kind, seed))
    if runs:
        run_all(runs, options.processes, options.whole_seeds)
    print_results(folder, cells, options.seeds)


def run_file(folder: Path, cell: Cell, kind: str, seed: int) -> Path:
    """The run with every label owes nothing to the bias, so a table's cells and seeds share one."""
    return folder / (
        f"{cell.example or cell.name}-truth.npz" if kind == "truth" else f"{cell.name}-{kind}-{seed}.npz"
    )


def run_all(runs: dict[Path, tuple[Cell, str, int]], n_processes: int, n_whole: int) -> None:
    from spark_jobs.build_tables import build_tables
    from spark_jobs.session import spark_session

    os.environ.update(WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "1"})
    threadpool_limits(1)  # or this process's threads would spin beside the busy workers
    with ProcessPoolExecutor(n_processes, get_context("spawn")) as pool:
        started = []
        with spark_session(Resources(cpus=1)) as spark:
            for file, (cell, kind, seed) in runs.items():
                laid = cell.lay(seed)
                config = configure_run(file.with_suffix(""), laid, kind, seed)
                with redirect_stdout(None):
                    build_tables(spark, config, Inputs.open(config))
                test = laid.rows.slice(laid.test_from)
                started.append(pool.submit(_train_and_score, file, config, test, seed < n_whole))
        for run in started:
            run.result()


def configure_run(folder: Path, laid: Laid, kind: str, seed: int) -> Config:
    """A row's position is its time, so that the periods begin exactly where the protocol says."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = laid.rows.append_column("position", pa.array(np.arange(len(laid.rows))))
    roles = {"id": "position", "time": "position", "time_format": "seconds", "categorical": laid.categorical}
    starts = (datetime.fromtimestamp(row, UTC).isoformat() for row in (laid.valid_from, laid.test_from))
    settings = {
        "split": dict(zip(("valid_from", "test_from"), starts, strict=True)),
        "seed": seed,
        "seeds": 1,
        "refit": False,
    }
    if kind == "truth":
        rows, roles = rows.drop_columns(["label", "in_cg", "was_blocked"]), roles | {"label": "true_fraud"}
        settings |= {"preset": "paper", "models": ["lgbm-cg"], "seeds": N_SEEDS}
    else:
        rows = rows.drop_columns("true_fraud")
        roles |= {"label": "label", "control_group": "in_cg", "blocked": "was_blocked"}
        settings |= {"preset": "paper", "models": PAPER_ARMS} if kind == "paper" else {}
    return load_config(configure(folder, rows, roles, **settings))


def trained_margins(plan: Plan, test: pa.Table) -> dict[Fit, np.ndarray]:
    """Trains the plan, and scores the raw rows of `test` with each fit."""
    with redirect_stdout(None):
        train_here(plan)
    transform = plan.tables.transform
    rows = Batch(
        *transform.apply(test.combine_chunks().to_batches()[0]), np.zeros(len(test)), np.ones(len(test))
    )
    return {
        fit: Trained.of_stage(fit.work.stage(plan.tables), transform, 1).margins(rows) for fit in plan.fits
    }


def _train_and_score(file: Path, config: Config, test: pa.Table, whole: bool) -> None:
    """Saves each model's scores for all test rows, [seeds, rows], and their true labels."""
    tables = Tables.open(config)

    def scores(plan: Plan) -> dict[str, np.ndarray]:
        margins = trained_margins(plan, test)
        return {
            name: np.stack([margins[fit] for fit in plan.fits if fit.model == name]) for name in plan.models
        }

    plan = Plan.of(
        config.model_copy(update={"models": ["lgbm-cg"]}) if config.paper and not whole else config, tables
    )
    saved = scores(plan)
    if not config.paper:
        name = Choice(plan).winner
        saved |= {RECOMMENDED: saved[name], "choice": np.array(name)}
        if whole:
            smaller = config.model_copy(update={"models": [name], "study": Study(shares=[SMALL_SHARE])})
            study = Plan.of_study(smaller, tables)
            assert study.fits[0].cg_share == SMALL_SHARE
            saved[SMALL] = scores(study)[name][:1]
    np.savez(draft := file.with_suffix(".draft.npz"), label=test["true_fraud"].to_numpy(), **saved)
    draft.rename(file)
    shutil.rmtree(file.with_suffix(""))
    print(f"Finished {file.stem}", flush=True)


def print_results(folder: Path, cells: list[Cell], n_seeds: int) -> None:
    """A model that has fewer seeds is compared with the references on those seeds alone."""
    shares, small_gaps = {}, []
    for cell in cells:
        label, scores, choices = _load_cell(folder, cell, n_seeds)
        ap = {name: np.array([average_precision(label, s) for s in each]) for name, each in scores.items()}
        gain = {name: np.mean(each - ap[BASELINE][: len(each)]) for name, each in ap.items()}
        recovered = {
            name: gain[name] / np.mean((ap[EVERY_LABEL] - ap[BASELINE])[: len(ap[name])]) for name in ap
        }
        print(f"\n{cell.name}: recommended {', '.join(choices)}")
        for name, each in ap.items():
            print(f"  {name:<20}{each.mean():.3f} {recovered[name]:>6.0%}   by seed: {each.round(3)}")
        rival = max(RIVALS, key=lambda name: np.mean(ap[name] - ap[RECOMMENDED][: len(ap[name])]))
        pair = {name: np.stack(scores[name][: len(ap[rival])]) for name in (rival, RECOMMENDED)}
        gap = paired_bootstrap(label, pair, baseline=rival)[RECOMMENDED]
        low, high = gap.difference_interval
        print(f"  against the best rival, {rival}: {gap.difference:+.3f} ({low:+.3f} to {high:+.3f})")
        if cell.example:
            shares[cell.name] = recovered
            small_gaps.append(gain[SMALL])
    if shares:
        print(f"\nRecovered, on average over {len(shares)} public cells:")
        for name in recovered:
            print(f"  {name:<20}{np.mean([each[name] for each in shares.values()]):>6.0%}")
        print(f"With 30% of the CG, against lgbm-cg on all of it: {np.mean(small_gaps):+.3f} AP")


def _load_cell(
    folder: Path, cell: Cell, n_seeds: int
) -> tuple[np.ndarray, dict[str, list[np.ndarray]], list[str]]:
    """The true labels, each model's scores by seed, and each seed's recommendation."""
    scores, choices = defaultdict(list), []
    for seed in range(n_seeds):
        truth, default, paper = (dict(np.load(run_file(folder, cell, kind, seed))) for kind in KINDS)
        choices.append(str(default.pop("choice")))
        del default["label"], paper["label"]
        for name, each in ({f"paper {name}": each for name, each in paper.items()} | default).items():
            scores[name].append(each[0])
        scores[EVERY_LABEL].append(truth["lgbm-cg"][seed])
    return truth["label"], scores, choices


if __name__ == "__main__":
    main()
