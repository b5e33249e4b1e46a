"""Turns a batch of events into the raw values of all features, the derived ones included."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fraud_models.config.schema import Data
from fraud_models.data.derived.derivation import Derivation, with_columns
from fraud_models.data.derived.tallies import Ledger
from fraud_models.data.features.clock import DAY, read_times
from fraud_models.data.features.fit import notation_of
from fraud_models.data.features.parsing import Notation
from fraud_models.data.history.settings import OUTCOMES
from spark_jobs.events import raw_column
from spark_jobs.history import measures_column, unpacked
from spark_jobs.splits import uniform

_TALLIED_ROWS, _TALLIED_CELLS = 650_000, 3_000_000
_MAX_WEIGHT = 100  # in a fraud rate, and in the choice of features


def raw_features(events: pa.RecordBatch, features: list[str]) -> pa.RecordBatch:
    """The source's features under the user's names."""
    present = set(events.schema.names)
    return pa.record_batch(
        {name: events[raw_column(i)] for i, name in enumerate(features) if raw_column(i) in present}
    )


def times_of(events: pa.RecordBatch | pa.Table) -> np.ndarray:
    return read_times(events["_time"], None, "_time")


def decision_weights(events: pa.RecordBatch) -> list[float]:
    """Of an allowed and of a blocked row, from how many of each have a label."""
    mature, blocked = (events[name].to_numpy(zero_copy_only=False) for name in ("_mature", "_blocked"))
    labelled = events["label"].is_valid().to_numpy(zero_copy_only=False)
    n_rows, n_labelled = (np.bincount(blocked[rows], minlength=2) for rows in (mature, labelled))
    rates = n_labelled / np.maximum(n_rows, 1)
    return np.where(n_labelled > 0, rates.max() / rates.clip(1e-9), 1).clip(1, _MAX_WEIGHT).tolist()


def plain_weights(events: pa.RecordBatch | pa.Table, data: Data, by_decision: Sequence[float]) -> np.ndarray:
    """How many rows a labelled one stands for, as far as the log says so itself. No selection model exists yet."""
    if data.label_probability:
        probability = notation_of(data).numbers(events["_logged"], data.label_probability)
        return 1 / np.nan_to_num(probability, nan=1).clip(1 / _MAX_WEIGHT, 1)
    return np.array(by_decision, float)[events["_blocked"].to_numpy(zero_copy_only=False).astype(int)]


@dataclass(frozen=True)
class Deriver:
    """Spark ships it to the executors."""

    derivation: Derivation = field(default_factory=Derivation)
    notation: Notation = field(default_factory=Notation)
    ledger: Ledger | None = None
    all_learned: bool = False  # the ledger holds rows of every split, and not only those of "train"
    by_day: bool = False  # a row sees the tallies of earlier days only, as it would with a daily update

    @property
    def columns(self) -> list[str]:
        """Those of the events that it reads, besides the raw features, the time, the entity and the split."""
        history = self.derivation.history
        return list(map(measures_column, history.lookups)) if history else []

    @property
    def stored(self) -> list[str]:
        """The columns that daily tables keep, so that the next update can tally their rows again."""
        tallying = self.derivation.tallying
        return tallying.stored_columns if tallying and self.by_day else []

    def raw(self, events: pa.RecordBatch, features: list[str]) -> pa.RecordBatch:
        raw, derivation, added = raw_features(events, features), self.derivation, dict[str, np.ndarray]()
        if history := derivation.history:
            for lookup in history.lookups:
                added |= derivation.of_history(lookup, unpacked(events[measures_column(lookup)]))
            added |= derivation.of_times(raw, times_of(events))
        if self.ledger:
            cells, time = derivation.tallied_cells(raw, self.notation), times_of(events)
            tallied = self.ledger.features(
                cells,
                time=time - time % DAY if self.by_day else time,
                entity=events["_entity"].to_numpy(),
                learned=(events["split"].to_numpy(zero_copy_only=False) == "train") | self.all_learned,
            )
            added |= dict(zip(self.ledger.tallying.names, tallied.T, strict=True))
        return with_columns(raw, added) if added else raw


def draw_ledger(
    derivation: Derivation,
    data: Data,
    features: list[str],
    events: DataFrame,
    n_rows: int,
    *,
    stored: DataFrame | None = None,
    until: float = np.inf,
) -> Ledger | None:
    """From a capped sample of the `n_rows` events and stored rows, with the labels that were known before `until`."""
    if not (tallying := derivation.tallying):
        return None
    share = min(_TALLIED_ROWS, _TALLIED_CELLS / len(tallying.tallied)) / max(n_rows, 1)
    known_at = (
        F.greatest(F.unix_micros("_time"), F.shiftright(F.array_max(OUTCOMES), 2)) if data.time else F.lit(0)
    )
    # A skipped day has no outcomes.
    label = F.when(F.size(OUTCOMES) > 0, F.col("label")) if data.time else F.col("label")
    roles: list[Column | str] = [
        "_blocked",
        "_time",
        "_entity",
        label.alias("label"),
        known_at.alias("_known_at"),
    ]
    roles += ["_logged"] * bool(data.label_probability)

    def drawn(rows: DataFrame, columns: list[str]) -> pa.RecordBatch:
        table = rows.where(uniform("_key", "tallies") < share).select(*roles, *columns).toArrow()
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)

    parts = [drawn(events, [raw_column(features.index(name)) for name in tallying.columns])]
    cells = [derivation.tallied_cells(raw_features(parts[0], features), notation_of(data))]
    # Rows that were stored before a column was tallied count as missing in it, or not at all if they have no cell.
    columns = tallying.stored_columns
    if stored is not None and (present := [name for name in columns if name in stored.columns]):
        filled = {
            name: F.nvl(name if name in present else F.lit(None), F.lit(0).cast("long")) for name in columns
        }
        parts.append(drawn(stored.where(F.coalesce(*present).isNotNull()).withColumns(filled), columns))
        cells.append(np.column_stack([parts[1][column].to_numpy() for column in columns]))
    if data.label_probability:  # the source may spell it as text
        parsed = (notation_of(data).numbers(part["_logged"], data.label_probability) for part in parts)
        parts = [
            part.drop_columns("_logged").append_column("_logged", pa.array(each))
            for part, each in zip(parts, parsed, strict=True)
        ]
    names = [name for name in parts[0].schema.names if not name.startswith("raw_")]
    rows = pa.Table.from_batches(part.select(names) for part in parts)
    labels, known = (rows[name].to_numpy().astype(float) for name in ("label", "_known_at"))
    return Ledger.of(
        tallying,
        np.concatenate(cells),
        np.where(known < until, labels, np.nan),
        plain_weights(rows, data, tallying.by_decision),
        entity=rows["_entity"].to_numpy(),
        time=times_of(rows) if data.time else None,
        known_at=known,
    )
