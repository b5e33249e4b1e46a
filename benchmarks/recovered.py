"""How much of the AP that missing labels cost the default run wins back. docs/results.md gives the protocol.

python -m benchmarks.recovered [--seeds N] [--cells NAME ...] [--folder DIR] [--processes N]

It needs TABFRAUD_PUBLIC_DATA. Finished runs are kept in the folder and not repeated, so delete it after changing
the code. The jobs are the product's own, on one Spark and without Ray.
"""

import argparse
import os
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
from fraud_models.config.models import BASELINE, BLEND, DEFAULT_MODELS
from fraud_models.config.schema import Config, Resources
from fraud_models.data.batch import Batch
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.rows import Rows, batches, read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.lifecycle.choice import Choice
from fraud_models.lifecycle.plan import Fit, Plan, train_here
from fraud_models.lifecycle.trained import Trained
from ray_jobs.cluster import WORKER_ENVIRONMENT

FOLDER = Path("runs/recovered")
RECOMMENDED = "recommended"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    cells, folder = [CELLS[name] for name in options.cells], options.folder.resolve()
    runs: dict[Path, tuple[Cell, int | None]] = {}
    for seed, cell in product([0, None, *range(1, options.seeds)], cells):
        if not (file := run_file(folder, cell, seed)).exists():
            runs.setdefault(file, (cell, seed))
    if runs:
        run_all(runs, options.processes)
    print_results(folder, cells, options.seeds)


def run_file(folder: Path, cell: Cell, seed: int | None) -> Path:
    """The run with no seed has every label. It owes nothing to the bias, so a table's cells share it."""
    name = f"{cell.example or cell.name}-every-label" if seed is None else f"{cell.name}-seed-{seed}"
    return folder / f"{name}.npz"


def run_all(runs: dict[Path, tuple[Cell, int | None]], n_processes: int) -> None:
    from spark_jobs.build_tables import build_tables
    from spark_jobs.session import spark_session

    os.environ.update(WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "1"})
    threadpool_limits(1)  # or this process's threads would spin beside the busy workers
    with ProcessPoolExecutor(n_processes, get_context("spawn")) as pool:
        started = []
        with spark_session(Resources(cpus=1)) as spark:
            for file, (cell, seed) in runs.items():
                if not (file.with_suffix("") / "run/tables/manifest.json").exists():
                    config = configure_run(file.with_suffix(""), cell.lay(seed or 0), seed)
                    with redirect_stdout(None):
                        build_tables(spark, config, Inputs.open(config))
                started.append(pool.submit(_train_and_score, file))
        for run in started:
            run.result()


def configure_run(folder: Path, laid: Laid, seed: int | None) -> Config:
    """A row's position is its time, so that the periods begin exactly where the protocol says."""
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "truth.npy", laid.rows["true_fraud"].to_numpy())
    rows = laid.rows.append_column("position", pa.array(np.arange(len(laid.rows))))
    roles = {"id": "position", "time": "position", "time_format": "seconds", "categorical": laid.categorical}
    starts = (datetime.fromtimestamp(row, UTC).isoformat() for row in (laid.valid_from, laid.test_from))
    settings = {
        "split": dict(zip(("valid_from", "test_from"), starts, strict=True)),
        "seed": seed or 0,
        "seeds": 1,
    }
    if seed is None:
        rows, roles = rows.drop_columns(["label", "in_cg", "was_blocked"]), roles | {"label": "true_fraud"}
        settings |= {"models": [name for name in DEFAULT_MODELS if name != BASELINE]}
    else:
        rows = rows.drop_columns("true_fraud")
        roles |= {"label": "label", "control_group": "in_cg", "blocked": "was_blocked"}
    return load_config(configure(folder, rows, roles, **settings))


def open_plan(folder: Path, *overrides: str) -> Plan:
    config = load_config(str(folder / "run.yaml"), overrides)
    return Plan.of(config, Tables.open(config))


def trained_margins(plan: Plan) -> tuple[np.ndarray, dict[Fit, np.ndarray]]:
    """Trains the plan. Gives the true labels of all test rows, in their source's order, and each fit's scores."""
    with redirect_stdout(None):
        train_here(plan)
    tables, test = plan.tables, Rows("all", "test")
    position = np.array(read_columns(tables, test, ["id"])["id"].to_pylist(), int)
    rows = Batch.concatenate(list(batches(tables, test)))[np.argsort(position)]
    truth = np.load(Path(plan.config.workdir).parent / "truth.npy")[np.sort(position)]
    return truth, {
        fit: Trained.of_stage(fit.work.stage(tables), tables.transform, 1).margins(rows) for fit in plan.fits
    }


def _train_and_score(file: Path) -> None:
    label, margins = trained_margins(plan := open_plan(file.with_suffix("")))
    scores = {fit.model: each for fit, each in margins.items()}
    np.savez(draft := file.with_suffix(".draft.npz"), label=label, choice=Choice(plan).winner, **scores)
    draft.rename(file)
    print(f"Finished {file.stem}", flush=True)


def print_results(folder: Path, cells: list[Cell], n_seeds: int) -> None:
    shares = []
    for cell in cells:
        label, scores, choices = _load([run_file(folder, cell, seed) for seed in range(n_seeds)])
        _, references, _ = _load([run_file(folder, cell, None)])
        reference = {name: average_precision(label, each[0]) for name, each in references.items()}
        best = max(reference, key=reference.get)
        ap = {name: np.array([average_precision(label, s) for s in each]) for name, each in scores.items()}
        lost = reference[best] - ap[BASELINE].mean()
        recovered = {name: np.mean(each - ap[BASELINE]) / lost for name, each in ap.items()}
        print(
            f"\n{cell.name}: recommended {', '.join(choices)}. With every label, {best} has {reference[best]:.3f}"
        )
        gaps = paired_bootstrap(label, scores, baseline=RECOMMENDED)
        for name, each in ap.items():
            low, high = gaps[name].difference_interval
            print(
                f"  {name:<18}{each.mean():.3f} {recovered[name]:>5.0%}   against the recommended: "
                f"{low:+.3f} to {high:+.3f}   by seed: {each.round(3)}"
            )
        print(
            f"  The best single model is {max(ap.keys() - {BLEND, RECOMMENDED}, key=lambda name: ap[name].mean())}."
        )
        shares += [recovered] * bool(cell.example)
    if shares:
        print(f"\nRecovered over {len(shares)} public cells, on average and at worst:")
        for name in recovered:
            each = [share[name] for share in shares]
            print(f"  {name:<18}{np.mean(each):>5.0%} {min(each):>5.0%}")


def _load(files: list[Path]) -> tuple[np.ndarray, dict[str, np.ndarray], list[str]]:
    """The true labels, each model's scores [runs, rows], and each run's recommendation."""
    scores, choices = defaultdict(list), []
    for saved in (dict(np.load(file)) for file in files):
        label = saved.pop("label")
        choices.append(str(saved.pop("choice")))
        for name, each in (saved | {RECOMMENDED: saved[choices[-1]]}).items():
            scores[name].append(each)
    return label, {name: np.stack(each) for name, each in scores.items()}, choices


if __name__ == "__main__":
    main()
