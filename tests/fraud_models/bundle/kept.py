"""The bundles of format 1 that are kept as fixtures, and raw rows for them."""

from pathlib import Path

import pyarrow.csv

FOLDER = Path(__file__).parents[2] / "fixtures/format_1"
KINDS = ("trees", "network")
ROWS = pyarrow.csv.read_csv(FOLDER / "rows.csv")
