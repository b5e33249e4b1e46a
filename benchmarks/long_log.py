"""The default models on a long raw log, with history and under a time budget: each stage's time and memory.

python -m benchmarks.long_log [--rows N] [--budget DURATION] [--folder DIR]
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.footprint import measure
from benchmarks.workspace import TABFRAUD, tabfraud

PROCESSES = {
    "Spark's JVM": "deploy.SparkSubmit",
    "Spark's Python driver": "spark_jobs.build_tables",
    "A Spark worker": "pyspark.worker",
    "A training process": "spawn_main",
    "A search actor": "ray::LightGBMTrial",
    "The command": "tabfraud run",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--budget", default="25m")
    parser.add_argument("--folder", type=Path, help="keep the files here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        log, file = folder / "log.parquet", folder / "run.yaml"
        tabfraud("simulate", log, "--raw-log", f"--rows={options.rows}", "--seed=7")
        tabfraud("init", log, "--label=is_fraud", "--set=data.label_delay=2d", "-o", file)
        used = measure([TABFRAUD, "run", file, f"--set=time_budget={options.budget}"])
    for at, line in used.lines:
        if re.search(r"\.\.\.$|again|time_budget|\*|^Model:", line):
            print(f"{at - used.lines[0][0]:6.0f} s  {line.strip()}")
    for name, words in PROCESSES.items():
        if any(words in command for command in used.peaks):
            print(f"{name}: {used.gigabytes(words):.1f} GB")
    print(f"In all: {used.seconds:.0f} s")


if __name__ == "__main__":
    main()
