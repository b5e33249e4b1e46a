"""Time and memory of each stage on 1M and on 10M simulated rows of 100 features.

python -m benchmarks.scale [--rows 1000000 10000000] [--folder DIR]

The tables are built by spark-submit on the local cluster, where the driver is a process of its own. The search
is 4 trials of 30 trees and the final fit, so that both sizes ask for the same work on each row. It needs 20 GB of disk.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.footprint import measure
from benchmarks.workspace import ROLES, TABFRAUD
from fraud_models.config.load import load_config
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.shuffle import Shuffled
from fraud_models.data.tables.tables import SPLITS, Tables
from fraud_models.learners.networks.learners import Pretraining
from fraud_models.lifecycle.plan import Plan
from infra.local_cluster import Cluster

N_FEATURES, PRETRAINING_ROWS, BATCH_ROWS, MAX_GROWTH = 100, 200_000, 512, 12
SETTINGS = {
    "workdir": "run",
    "data": {"source": "traffic.parquet", **ROLES, "entity": "customer", "scores": ["incumbent_score"]},
    "models": ["lgbm-sr"],
    "seeds": 1,
    "search": {"trials": 4, "max_trees": 30},
}


def stream(file: str) -> None:
    """Every row, through the networks' loader."""
    tables = Tables.open(load_config(file))
    each = [Rows("all", split) for split in SPLITS]
    n_rows = sum(len(batch) for rows in each for batch in Shuffled(tables, rows, seed=0).epoch(0, BATCH_ROWS))
    assert n_rows == sum(count(tables, rows) for rows in each)
    print(n_rows)


def pretrain(file: str) -> None:
    """As the Ray job does, but for a fixed number of rows."""
    from ray_jobs.cluster import ray_cluster
    from ray_jobs.resources import nodes, worker_layout

    config = load_config(file, ["models=[ft-small-ssl]"])
    plan = Plan.of(config, Tables.open(config))
    ((work, name),) = plan.work(Pretraining).items()
    steps = {"batch_size": BATCH_ROWS, "max_steps_per_epoch": math.ceil(PRETRAINING_ROWS / BATCH_ROWS)}
    work = replace(work, schedule=replace(work.schedule, epochs=1, **steps))
    with ray_cluster(config):
        from ray_jobs.trainer import train_networks

        train_networks(plan, {work: name}, worker_layout(config.resources, nodes()))


def figures(folder: Path, n_rows: int) -> dict[str, float]:
    folder.mkdir(parents=True)
    file, source, found = folder / "run.yaml", folder / "traffic.parquet", {}
    file.write_text(json.dumps(SETTINGS))
    here = [sys.executable, "-m", "benchmarks.scale", "--step"]

    def step(name: str, command: list[str | Path], holders: dict[str, str], **options: object):
        used = measure(command, **options)
        new = {f"{name}, s": used.seconds}
        new |= {f"{name}: {holder}, GB": used.gigabytes(words) for holder, words in holders.items()}
        print(f"{n_rows:,} rows:", {key: round(value, 2) for key, value in new.items()}, flush=True)
        found.update(new)
        return used

    simulate = ["simulate", source, f"--rows={n_rows}", f"--features={N_FEATURES}", "--seed=7"]
    step("simulate", [TABFRAUD, *simulate], {})
    cluster = Cluster.at(folder / "cluster")
    try:
        cluster.start()
        job = ["spark-submit", Path(__file__).parents[1] / "spark_jobs/build_tables.py", file]
        driver = {"driver's JVM": "deploy.SparkSubmit", "driver's Python": f"{sys.executable} {job[1]}"}
        step("tables", job, driver, environment=os.environ | cluster.environment)
    finally:
        cluster.stop()
    streamed = step("loader", [*here, "stream", file], {"process": "benchmarks.scale"})
    assert int(streamed.lines[-1][1]) == n_rows
    pretrained = step("pre-training", [*here, "pretrain", file], {"worker": "ray::RayTrainWorker"})
    (steps_a_second,) = pretrained.rates().values()
    found["pre-training, rows a second"] = BATCH_ROWS * steps_a_second
    step("search", [TABFRAUD, "tune", file], {"actor": "ray::LightGBMTrial"})
    step("report", [TABFRAUD, "report", file], {"process": "tabfraud report"})
    scoring = ["score", folder / "run/model", source, "-o", folder / "scores.parquet"]
    step("score", [TABFRAUD, *scoring], {"process": "tabfraud score"})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--folder", type=Path, help="keep the files here")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        {"stream": stream, "pretrain": pretrain}[arguments.step[0]](arguments.step[1])
        return
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (figures((arguments.folder or Path(scratch)) / str(n), n) for n in arguments.rows)
    for name, value in small.items():
        growth = large[name] / value
        verdict = f"; target {MAX_GROWTH}x {'met' if growth <= MAX_GROWTH else 'missed'}" * name.endswith(
            ", s"
        )
        print(f"{name}: {value:,.2f} and {large[name]:,.2f}; {growth:.1f}x{verdict}")


if __name__ == "__main__":
    main()
