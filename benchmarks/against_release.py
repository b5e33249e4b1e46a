"""Whole commands against release 0.3.0, with the same models and trials; and an update against the run before it.

python -m benchmarks.against_release [small] [demo] [updates] [customs]

It needs Python 3.11 and this repository's history, and installs the release in an environment of its own.
`customs` needs TABFRAUD_PUBLIC_DATA.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pyarrow as pa

from benchmarks import peers, shipped
from benchmarks.commands import traffic
from benchmarks.footprint import measure
from benchmarks.workspace import ROLES, TABFRAUD, configure

RELEASE_MODELS = "--set=models=[lgbm-cg, lgbm-imputed, tabm-imputed, ft-small-ssl, blend]"
TARGET = 2


def side_by_side(title: str, folder: Path, *arguments: str, ours: tuple[str, ...] = ()) -> None:
    """An argument's `{}` stands for each side's work directory. `ours` are options that the release lacks."""
    own = measure([TABFRAUD, *(each.format(folder / "ours") for each in arguments), *ours]).seconds
    command = [peers.release(), *(each.format(folder / "release") for each in arguments)]
    peer = measure(command, peers.environment()).seconds
    verdict = "met" if peer / own >= TARGET else "missed"
    print(
        f"{title}: {peer / own:.2f}x; {own:.1f} s against {peer:.1f} s; target {TARGET}x {verdict}",
        flush=True,
    )


def configured(folder: Path, table: pa.Table, roles: dict = ROLES, **settings: object) -> str:
    """The release has no key `refit`."""
    file = Path(configure(folder, table, roles, **settings))
    file.write_text(file.read_text().replace('"refit": false, ', ""))
    return str(file)


def small(folder: Path) -> None:
    file = configured(folder, traffic(70_000, 20), models=["lgbm-sr"], seeds=1, search={"trials": 6})
    side_by_side(
        "One model with six trials", folder, "run", file, "--set=workdir={}", ours=("--set=refit=false",)
    )
    with_refit = measure([TABFRAUD, "run", file]).seconds
    print(f"The same with the refit, which the release lacks: {with_refit:.1f} s", flush=True)


def demo(folder: Path) -> None:
    ours = ("--set=refit=false", "--set=blend=[lgbm-imputed, tabm-imputed]")
    side_by_side("The demo", folder, "demo", "--workdir={}", RELEASE_MODELS, ours=ours)


def updates(folder: Path) -> None:
    daily = {"strategy": "incremental", "start": "2024-03-21"}
    file = configured(folder, traffic(20_000, 5), ROLES | {"label_delay": 0}, daily=daily)
    for title, day in (("The first update", 27), ("The next", 28), ("The one after", 29)):
        side_by_side(title, folder, "update", file, "--set=workdir={}", f"--as-of=2024-03-{day}", "--force")


def customs(folder: Path) -> None:
    """With the default models, on the first 14 months."""
    rows, _, data = shipped.load("customs")
    for title, day, command in (
        ("run", 1, "run"),
        ("first update", 2, "update"),
        ("next update", 3, "update"),
    ):
        file = configure(folder, pa.table(rows[rows.Date < f"2021-03-0{day}"]), data, refit=True)
        options = [f"--as-of=2021-03-0{day}"] * (command == "update")
        print(
            f"Customs, the {title}: {measure([TABFRAUD, command, file, *options]).seconds:.1f} s", flush=True
        )


def main() -> None:
    parts = {part.__name__: part for part in (small, demo, updates, customs)}
    for name in sys.argv[1:] or parts:
        # From this checkout's folder, the release would import today's code.
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
