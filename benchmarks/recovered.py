"""How much of the AP that missing labels cost the default run wins back. docs/results.md gives the protocol.

python -m benchmarks.recovered [--seeds N] [--cells NAME ...] [--folder DIR] [--processes N]

It needs TABFRAUD_PUBLIC_DATA. Finished runs are kept in the folder and not repeated, so delete it after changing
the code. The jobs are the product's own, on one Spark and without Ray.
"""

import argparse
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from datetime import UTC, datetime
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.cells import CELLS, Cell, Laid
from benchmarks.in_process import train_here
from benchmarks.workspace import configure
from fraud_models.bundle.export import saved_members
from fraud_models.bundle.scorers import Model
from fraud_models.config.load import load_config
from fraud_models.config.schema import Config, Resources, Study
from fraud_models.metrics.bootstrap import paired_bootstrap
from fraud_models.metrics.ranking import average_precision
from fraud_models.models.blend import blend_pending
from fraud_models.models.plan import Fit, Plan
from fraud_models.models.registry import PAPER_ARMS
from fraud_models.report.measure import Evaluation, recommend
from fraud_models.sources.inputs import Inputs
from fraud_models.workdir.tables import Tables
from ray_jobs.cluster import WORKER_ENVIRONMENT

SMALL_SHARE = 0.3
N_SEEDS = 3
KINDS = ("truth", "default", "paper")  # of runs
RIVALS = (*(f"paper {name}" for name in PAPER_ARMS), "ft-small-ssl")
BASELINE, EVERY_LABEL, RECOMMENDED, SMALL = "paper lgbm-cg", "every label", "recommended", "on 30% of the CG"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, choices=range(1, N_SEEDS + 1), default=N_SEEDS)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--folder", type=Path, default=Path("runs/recovered"))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    cells, folder = [CELLS[name] for name in options.cells], options.folder.resolve()
    runs: dict[Path, tuple[Cell, str, int]] = {}
    for seed, cell, kind in product(range(options.seeds), cells, KINDS):
        if not (file := run_file(folder, cell, kind, seed)).exists():
            runs.setdefault(file, (cell, kind, seed))
    if runs:
        run_all(runs, options.processes)
    print_results(folder, cells, options.seeds)


def run_file(folder: Path, cell: Cell, kind: str, seed: int) -> Path:
    """The run with every label owes nothing to the bias, so a table's cells and seeds share one."""
    return folder / (
        f"{cell.example or cell.name}-truth.npz" if kind == "truth" else f"{cell.name}-{kind}-{seed}.npz"
    )


def run_all(runs: dict[Path, tuple[Cell, str, int]], n_processes: int) -> None:
    from spark_jobs.build_tables import build_tables
    from spark_jobs.session import spark_session

    os.environ.update(WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "1"})
    with ProcessPoolExecutor(n_processes, get_context("spawn")) as pool:
        started = []
        with spark_session(Resources(cpus=1)) as spark:
            for file, (cell, kind, seed) in runs.items():
                laid = cell.lay(seed)
                config = configure_run(file.with_suffix(""), laid, kind, seed)
                with redirect_stdout(None):
                    build_tables(spark, config, Inputs.open(config))
                test = laid.rows.slice(laid.test_from)
                started.append(pool.submit(_train_and_score, file, config, test))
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
    blend_pending(plan)
    transform = plan.tables.transform
    features = transform.apply(test.combine_chunks().to_batches()[0])
    return {
        fit: Model(*saved_members(fit.work.stage(plan.tables)), transform, 1).margins(*features)
        for fit in plan.fits
    }


def _train_and_score(file: Path, config: Config, test: pa.Table) -> None:
    """Saves each model's scores for all test rows, [seeds, rows], and their true labels."""
    tables = Tables.open(config)

    def scores(plan: Plan) -> dict[str, np.ndarray]:
        margins = trained_margins(plan, test)
        return {
            name: np.stack([margins[fit] for fit in plan.fits if fit.model == name]) for name in plan.models
        }

    plan = Plan.of(config, tables)
    saved = scores(plan)
    if not config.paper:
        valid = Evaluation.load(plan, "valid")
        name = recommend({name: np.mean(valid.ap(each)) for name, each in valid.model_scores().items()})
        study = Plan.of_study(
            config.model_copy(update={"models": [name], "study": Study(shares=[SMALL_SHARE])}), tables
        )
        assert study.fits[0].cg_share == SMALL_SHARE
        saved |= {RECOMMENDED: saved[name], SMALL: scores(study)[name][:1], "choice": np.array(name)}
    np.savez(draft := file.with_suffix(".draft.npz"), label=test["true_fraud"].to_numpy(), **saved)
    draft.rename(file)
    shutil.rmtree(file.with_suffix(""))
    print(f"Finished {file.stem}", flush=True)


def print_results(folder: Path, cells: list[Cell], n_seeds: int) -> None:
    shares, small_gaps = {}, {}
    for cell in cells:
        ap: dict[str, list[float]] = {}
        scores: dict[str, list[np.ndarray]] = {}
        choices = []
        for seed in range(n_seeds):
            truth, default, paper = (dict(np.load(run_file(folder, cell, k, seed))) for k in KINDS)
            label = default.pop("label")
            choices.append(str(default.pop("choice")))
            run = {f"paper {name}": paper[name][0] for name in PAPER_ARMS} | {
                k: v[0] for k, v in default.items()
            }
            for name, each in (run | {EVERY_LABEL: truth["lgbm-cg"][seed]}).items():
                ap.setdefault(name, []).append(average_precision(label, each))
                scores.setdefault(name, []).append(each)
        mean = {name: float(np.mean(each)) for name, each in ap.items()}
        recovered = {
            name: (each - mean[BASELINE]) / (mean[EVERY_LABEL] - mean[BASELINE])
            for name, each in mean.items()
        }
        print(f"\n{cell.name}: recommended {', '.join(choices)}")
        for name, each in ap.items():
            print(
                f"  {name:<20}{mean[name]:.3f} {recovered[name]:>6.0%}   by seed: {' '.join(f'{a:.3f}' for a in each)}"
            )
        rival = max(RIVALS, key=mean.__getitem__)
        pair = {name: np.stack(scores[name]) for name in (rival, RECOMMENDED)}
        gap = paired_bootstrap(label, pair, baseline=rival)[RECOMMENDED]
        low, high = gap.difference_interval
        print(f"  against the best rival, {rival}: {gap.difference:+.3f} ({low:+.3f} to {high:+.3f})")
        if cell.example:
            shares[cell.name], small_gaps[cell.name] = recovered, mean[SMALL] - mean[BASELINE]
    if shares:
        print(f"\nRecovered, on average over {len(shares)} public cells and {n_seeds} seed(s):")
        for name in mean:
            print(f"  {name:<20}{np.mean([each[name] for each in shares.values()]):>6.0%}")
        print(
            f"With 30% of the CG, against lgbm-cg on all of it: {np.mean(list(small_gaps.values())):+.3f} AP"
        )


if __name__ == "__main__":
    main()
