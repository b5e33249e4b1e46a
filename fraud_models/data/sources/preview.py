"""Reads the first rows of a configuration's tables, and sorts what they show into faults and notes.

A fault is what Spark would refuse too. Whatever later rows could still put right is a note.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from fraud_models.config.schema import Config, Data
from fraud_models.data.checks import first_rows
from fraud_models.data.checks.labelling import SAY_UNLISTED
from fraud_models.data.checks.times import EPOCH, day_number, read_days
from fraud_models.data.erased import Erased
from fraud_models.data.features.fit import notation_of
from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import is_text
from fraud_models.data.sources.source import Source

MAX_ROWS, MAX_CELLS = 10_000, 500_000
_MAX_SCANNED_ROWS = 2_000_000


def head_of(source: Source, columns: list[str]) -> pa.RecordBatch:
    n_rows = min(MAX_ROWS, MAX_CELLS // max(len(columns), 1))
    batches = []
    for batch in source.batches(columns):
        batches.append(batch[:n_rows])
        if not (n_rows := n_rows - len(batches[-1])):
            break
    if not batches:
        return pa.RecordBatch.from_pylist([], source.schema).select(columns)
    return pa.concat_batches(batches)


@dataclass
class Preview:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(
        config: Config, traffic: Source, outcomes: Source | None, since: date | None, until: date | None
    ) -> "Preview":
        """Both tables have the columns that `config` names. An update reads from `since` to `until`."""
        data, preview = config.data, Preview()
        features = data.feature_columns(traffic.names)
        roles = [name for key, name in data.named_columns() if key != "data.exclude"]
        rows = head_of(traffic, list(dict.fromkeys(roles + features)))
        rows = first_rows.without_erased(rows, data, Erased.open(config.workdir))
        days = np.zeros(len(rows))
        if data.time:
            until = until or (data.as_of.date() if data.as_of else None)
            rows = first_rows.within(rows, data.time, data, since, until)
            days = read_days(rows[data.time], data.time_format)[0]
        preview.faults += first_rows.traffic_faults(rows, data)
        if outcomes:
            preview._add_outcomes(outcomes, data, days, is_first_fit=not since)
        if not since:  # after that, the features and their kinds are settled
            # Spark reads no numbers in the gaps between the splits.
            for fault, is_sure in _number_faults(rows.take(np.argsort(days, kind="stable")), traffic, data):
                if is_sure and not config.split.gap:
                    preview.faults.append(fault)
                else:
                    preview.notes.append(
                        f"If the training rows are like the first ones, the run will stop. {fault}"
                    )
            preview.notes += first_rows.idle_columns(rows, features, data, typed=traffic.format != "csv")
        return preview

    def _add_outcomes(
        self, source: Source, data: Data, traffic_days: np.ndarray, *, is_first_fit: bool
    ) -> None:
        assert data.outcomes
        known_at = data.outcomes.known_at
        rows = head_of(source, [known_at, data.label] if data.label else [known_at])
        # Outcomes are read at least up to the latest event that we have seen.
        latest = max(traffic_days[(traffic_days > 0) & (traffic_days < day_number(date.max))], default=0)
        last = EPOCH + timedelta(int(latest))
        faults = list(
            first_rows.outcome_faults(first_rows.within(rows, known_at, data, None, last), known_at, data)
        )
        self.faults += faults
        self.notes += [] if faults else first_rows.outcome_faults(rows, known_at, data)
        if data.label and not data.outcomes.unlisted:
            labels = {
                data.label_values().get(word or "", 0) for word in set(first_rows.words_of(rows[data.label]))
            }
            if labels - {None} == {1} and is_first_fit and len(rows) < MAX_ROWS:
                self.faults.append(f"No row is known to be genuine. {SAY_UNLISTED}")
            elif labels - {None} == {1}:
                self.notes.append(f"The first {len(rows):,} outcomes hold no genuine one. {SAY_UNLISTED}")


def _number_faults(rows: pa.RecordBatch, source: Source, data: Data) -> Iterator[tuple[str, bool]]:
    """Each fault, and whether it is sure. `rows` are in order of time, so the first are training rows."""
    notation, typed = notation_of(data), source.format != "csv"
    roles, features = (data.amount, data.label_probability, *data.scores), data.feature_columns(source.names)

    def holds_numbers(column: pa.Array) -> bool:
        return kind_of(column, notation, typed=typed) == "number"

    def holds_numbers_throughout(name: str) -> bool:
        n_rows = 0
        for batch in source.batches([name]):
            if (n_rows := n_rows + len(batch)) > _MAX_SCANNED_ROWS or not holds_numbers(batch[0]):
                return False
        return True

    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if not is_text(column.type) or not (
            name in roles or (name in features and name not in data.categorical)
        ):
            continue
        declared = name in roles or name in data.numerical
        if (declared or holds_numbers(column)) and (fault := first_rows.number_fault(column, name, data)):
            early = notation.text(column[: len(column) // 10 + 1]).drop_null()
            is_number = name in data.numerical or (holds_numbers(early) and holds_numbers_throughout(name))
            yield fault, name in roles or (len(early) > 0 and is_number)
