"""The default run to a shipped model against AutoGluon, on later rows. docs/performance.md gives the protocol.

python -m benchmarks.against_autogluon [--tables NAME ...] [--folder DIR]

It needs TABFRAUD_PUBLIC_DATA and Python 3.11, and installs AutoGluon in an environment of its own.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import peers, shipped
from benchmarks.footprint import measure
from benchmarks.workspace import TABFRAUD, configure
from fraud_models import load_bundle
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap

TABLES = ("customs", "sales", "handbook")


def load(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows in order, with a label of 1, 0 or nothing, and the `data` section."""
    if name != "sales":
        rows, _, data = shipped.load(name)
        return rows, data
    rows = pd.read_parquet(Path(os.environ["TABFRAUD_PUBLIC_DATA"]) / "dmwr_sales.parquet")
    rows["Insp"] = rows.Insp.astype(str).map({"fraud": 1, "ok": 0})
    # The file is in the order of products, and has no time, so its "later" rows are a random fifth.
    return rows.sample(frac=1, random_state=0, ignore_index=True), {"label": "Insp"}


def for_autogluon(rows: pd.DataFrame, data: dict[str, Any]) -> pd.DataFrame:
    """The same features, and the time, which it turns into features by itself."""
    rows = rows.drop(columns=[data[role] for role in ("id", "entity") if role in data])
    rows = rows.astype(dict.fromkeys(data.get("categorical", ()), str) | {data["label"]: int})
    return rows.astype(dict.fromkeys(rows.select_dtypes("str"), object))


def compare(name: str, folder: Path) -> None:
    rows, data = load(name)
    label, n_given = data["label"], round(shipped.GIVEN_SHARE * len(rows))
    given, later = rows[:n_given], rows[n_given:].dropna(subset=label)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    file = configure(folder, pa.table(given), data, refit=True)
    if time := data.get("time"):  # neither side has the labels that are still to come
        given = given[given[time] <= given[time].max() - pd.Timedelta(data["label_delay"].upper())]
    for_autogluon(given.dropna(subset=label), data).to_parquet(folder / "labelled.parquet")
    for_autogluon(later, data).drop(columns=label).to_parquet(folder / "later.parquet")

    def ours(workdir: str, *options: str) -> tuple[float, np.ndarray]:
        used = measure([TABFRAUD, "run", file, f"--set=workdir={workdir}", *options])
        print(*(line for _, line in used.lines if "time_budget" in line), sep="", end="")
        return used.seconds, load_bundle(folder / workdir / "model").score(later)

    def theirs(limit: float) -> tuple[float, np.ndarray]:
        command = [peers.autogluon(), Path(__file__).with_name("autogluon_fit.py"), folder, label, str(limit)]
        with (folder / "autogluon.log").open("a") as log:
            subprocess.run(command, check=True, env=peers.environment(), stdout=log, stderr=log)
        return json.loads((folder / "fit.json").read_text())["seconds"], np.load(folder / "scores.npy")

    def show(title: str, own: tuple[float, np.ndarray], peer: tuple[float, np.ndarray]) -> None:
        scores = {"ours": own[1][None], "peer": peer[1][None]}
        found = paired_bootstrap(later[label].to_numpy(int), scores, baseline="peer")
        low, high = found["ours"].difference_interval
        print(
            f"{name}, {title}: AP {found['ours'].ap:.3f} in {own[0]:.0f} s, against {found['peer'].ap:.3f} in "
            f"{peer[0]:.0f} s ({low:+.3f} to {high:+.3f})",
            flush=True,
        )

    default = ours("default")
    show("in the same time", default, theirs(default[0]))
    if name == TABLES[-1]:
        unlimited = theirs(0)
        show("in half of its time", ours("half", f"--set=time_budget={unlimited[0] / 2:.0f}s"), unlimited)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--folder", type=Path, default=Path("runs/autogluon"))
    options = parser.parse_args()
    for name in options.tables:
        compare(name, options.folder.resolve() / name)


if __name__ == "__main__":
    main()
