"""A planned Control Group against a uniform one, on traffic whose every label is known.

python -m benchmarks.control_group [--tables NAME ...] [--draws N] [--folder DIR]

Each table gets a run of `lgbm-cg` and `lgbm-imputed`, and the groups are then drawn again and again on its test period.
The Handbook needs TABFRAUD_PUBLIC_DATA.
"""

import argparse
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from benchmarks.cells import CG_RATE, EXAMPLES
from benchmarks.in_process import InProcess
from benchmarks.workspace import ROLES, configure
from fraud_models.config.load import load_config
from fraud_models.config.schema import Resources
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.lifecycle.exploration import Design, Outlook
from fraud_models.lifecycle.refit import Candidate
from fraud_models.simulator.labelled_table import TRUTH, biased_table
from fraud_models.simulator.traffic import Traffic, simulate
from spark_jobs.session import spark_session

N_FITS = 10


@dataclass(frozen=True)
class Measured:
    cost: float
    predicted_cost: float
    cost_range: tuple[float, float]
    error: float  # the SD of a difference in AP
    predicted_error: float
    error_of_one: float
    next_aps: list[float]

    def __str__(self) -> str:
        low, high = self.cost_range
        return (
            f"cost {self.cost:,.0f} (predicted {self.predicted_cost:,.0f}, {low:,.0f} to {high:,.0f}); SD of the "
            f"difference {self.error:.4f} (predicted {self.predicted_error:.4f}), of one AP {self.error_of_one:.4f}; "
            f"next model {np.mean(self.next_aps):.3f} ± {np.std(self.next_aps, ddof=1):.3f}"
        )


def load(name: str) -> tuple[pa.Table, dict]:
    if name == "simulated":
        rows = pa.Table.from_batches(simulate(Traffic(300_000, 15, cg_rate=CG_RATE)))
        return rows.drop_columns(["customer", "incumbent_score"]), ROLES | {"amount": "amount"}
    data = load_config(str(EXAMPLES / "handbook-labelled.yaml")).data
    rows = biased_table(data, "2018-08-01", Traffic(1000, block_rate=0.01, cg_rate=CG_RATE))
    roles = {"label": data.label, "id": data.id, "time": data.time, "amount": "TX_AMOUNT"}
    return rows, ROLES | roles | {"exclude": [*data.exclude, data.entity]}


def prepare(name: str, folder: Path, spark: SparkSession) -> tuple[InProcess, dict]:
    """A finished run on the table, and each id's true label."""
    rows, roles = load(name)
    if not (file := folder / "run.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        quick = {"models": ["lgbm-cg", "lgbm-imputed"], "seeds": 1, "search": {"trials": 16}}
        configure(folder, rows.drop_columns(TRUTH), roles, resources={"cpus": 1}, **quick)
    (pipeline := InProcess.open(str(file), [])).spark = spark
    with redirect_stdout(None):
        pipeline.run()
    return pipeline, dict(zip(rows[roles["id"]].to_pylist(), rows[TRUTH].to_pylist(), strict=True))


def measure(pipeline: InProcess, truth_of: dict, n_draws: int, n_fits: int) -> dict[str, Measured]:
    winner = Candidate.of(pipeline.plan(), "lgbm-imputed")
    outlook = Outlook.of(winner)
    later = outlook.later
    truth = tuple(
        np.array([truth_of[i] for i in p.stored["id"].to_pylist()], bool) for p in (outlook.earlier, later)
    )
    scores = later.probability, Candidate(winner.choice, "lgbm-cg").tested_model.margins(later.rows)
    # Precision is that of drawing the group alone, so the rows' own sampling is left out of the prediction too.
    variances, uniform, rng = outlook.variances(*scores), Design(0, CG_RATE), np.random.default_rng(0)
    designs = {"uniform": uniform} | {
        f"planned, {s:.0%}": outlook.planned(s * CG_RATE, None) for s in (1, 0.5)
    }
    measured = {}
    for title, design in designs.items():
        chance, aps = design.chances(later), []
        for _ in range(n_draws):
            kept = rng.random(len(chance)) < chance
            aps.append([average_precision(truth[1][kept], each[kept], 1 / chance[kept]) for each in scores])
        ours, theirs = np.transpose(aps)
        measured[title] = Measured(
            cost=(chance * truth[1] * later.amount)[later.blocked].sum(),
            predicted_cost=outlook.cost(chance),
            cost_range=outlook.cost_range(chance),
            error=np.std(ours - theirs),
            predicted_error=np.sqrt(variances @ (1 / chance - 1)),
            error_of_one=np.std(ours),
            next_aps=[outlook.next_ap(design, draw, truth) for draw in range(n_fits)],
        )
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=["simulated", "handbook"], default=["simulated", "handbook"]
    )
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--folder", type=Path, default=Path("runs/control-group"))
    options = parser.parse_args()
    with spark_session(Resources(cpus=1)) as spark:
        for name in options.tables:
            pipeline, truth_of = prepare(name, options.folder.resolve() / name, spark)
            print(f"\n{name}")
            pipeline.explore()
            for title, measured in measure(pipeline, truth_of, options.draws, N_FITS).items():
                print(f"  {title:<14}{measured}", flush=True)


if __name__ == "__main__":
    main()
