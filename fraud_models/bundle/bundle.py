"""The scoring API: a loaded bundle. Only its history store changes after loading, and threads may share one."""

import os
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from fraud_models.bundle import drift
from fraud_models.bundle.deriving import Deriving, Past
from fraud_models.bundle.let_through import FIELDS, LET_THROUGH_FILE, LetThrough, Rows
from fraud_models.bundle.manifest import CALIBRATION_FILE, PROFILE_FILE, THRESHOLDS_FILE, Contents
from fraud_models.bundle.past import open_past
from fraud_models.bundle.profile import Profile, add_tallies, count_hidden_extremes, tally
from fraud_models.bundle.raw import is_frame, is_polars, is_row, raw_batches
from fraud_models.bundle.reasons import REASON_COLUMNS, json_value, reason_columns, top_features
from fraud_models.bundle.scorers import Model
from fraud_models.data.derived.derivation import TALLIES_FILE
from fraud_models.data.derived.tallies import Tallies
from fraud_models.data.features.transform import (
    TRANSFORM_FILE,
    FeatureTransform,
    find_columns,
    require_columns,
)
from fraud_models.evaluation.decisions.calibration import Calibration
from fraud_models.evaluation.decisions.policy import ALLOW, DECISIONS, ByCost, policy_from_json
from fraud_models.storage.location import Location

if TYPE_CHECKING:
    from fraud_models.bundle.recording import Recorder


def load_bundle(
    folder: str | os.PathLike[str],
    *,
    threads: int | None = None,
    store: str | os.PathLike[str] | None = None,
    history: Any = None,
    outcomes: Any = None,
) -> "Bundle":
    """`folder` is a path or a URI. A large batch uses up to `threads` threads: by default, one a core.

    A model with history reads its own store, or the one at the address `store`. Given a `history` table, and the
    `outcomes` table if its labels have one, it reads those instead. Each is a path, a frame or an Arrow table.
    """
    contents = Contents.read(location := Location(folder))
    address = os.fspath(store) if store else contents.store_address(location)
    return Bundle(contents, threads=threads, past=open_past(contents, address, history, outcomes))


def free_name(name: str, taken: Collection[str]) -> str:
    """A name that is taken, in any case, gets "fraud_" in front."""
    return free_name(f"fraud_{name}", taken) if name in map(str.lower, taken) else name


class Bundle:
    """Its methods take one row as a dict, or many as a pandas or polars frame, an Arrow table or a list of dicts."""

    def __init__(self, contents: Contents, *, threads: int | None = None, past: Past | None = None) -> None:
        self.manifest = contents.manifest
        self.name: str = self.manifest["name"]
        self.release = contents.release
        self.id_column: str | None = self.manifest["id_column"]
        self.columns = contents.columns
        transform = FeatureTransform.from_json(contents.json(TRANSFORM_FILE))
        self.transform = replace(transform, notation=replace(transform.notation, fixed=True))
        self.calibration = Calibration(**contents.json(CALIBRATION_FILE))
        self.policy = policy_from_json(contents.json(THRESHOLDS_FILE))
        self.let_through = (
            LetThrough(**contents.json(LET_THROUGH_FILE)) if LET_THROUGH_FILE in contents.files else None
        )
        self.profile = Profile(**contents.json(PROFILE_FILE))
        self.model = Model(self.manifest["members"], contents.files, self.transform, threads)
        self._raw_model = self.model.before_curves()
        derivation = contents.derivation
        tallies = (
            Tallies.from_bytes(derivation.tallying, contents.files[TALLIES_FILE])
            if derivation.tallying
            else None
        )
        self.deriving = Deriving(derivation, self.transform, tallies, past)
        self._contents, self._threads, self._keys = contents, threads, frozenset(self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds the bundle's files, since a runtime's session cannot be pickled."""
        return partial(Bundle, threads=self._threads, past=self.deriving.past), (self._contents,)

    def score(self, rows: Any) -> Any:
        """The probability of fraud: a float for one row, or else an array."""
        if is_row(rows):
            return self._score_row(self.deriving.row(self._named(rows)))
        batches = map(self.deriving.batch, raw_batches(rows, self.deriving.columns))
        return np.concatenate([self._score(raw) for raw in batches])

    def decide(self, rows: Any, *, reasons: bool = False) -> Any:
        """`score`, `decision` and any reasons: a dict for a row, a frame for a frame, or else an Arrow table."""
        if is_row(rows):
            return self._decide_row(self.deriving.row(self._named(rows)), reasons)
        batches = map(self.deriving.batch, raw_batches(rows, self.columns))
        table = pa.Table.from_batches(self._decide(raw, reasons) for raw in batches)
        if not is_frame(rows):
            return type(rows)(table) if is_polars(rows) else table
        frame = table.drop_columns(REASON_COLUMNS if reasons else []).to_pandas()
        for name in REASON_COLUMNS if reasons else []:  # pandas' own type for text would turn None into NaN
            frame[name] = type(frame)(table[name].to_numpy(), dtype=object)
        return frame.set_axis(rows.index)

    def embed(self, rows: Any) -> np.ndarray:
        """What the model's network makes of the rows before its last layer: float32 [rows, D], or [D] for a dict."""
        batches = map(self.deriving.batch, raw_batches(rows, self.deriving.columns))
        found = np.concatenate([self.model.embeddings(*self.transform.apply(raw)) for raw in batches])
        return found[0] if is_row(rows) else found

    def drift(self, rows: Any) -> drift.Drift:
        """How the rows differ from the bundle's traffic. An iterator of tables is read one at a time."""
        n_alerts = 0

        def tallies(parts: Iterable[Any]) -> Iterator[list[np.ndarray]]:
            nonlocal n_alerts
            for raw in (
                self.deriving.batch(raw) for part in parts for raw in raw_batches(part, self.drift_columns)
            ):
                features = self.transform.apply(raw)
                n_alerts += int(np.sum(self._decisions(self._probability(*features), raw) != ALLOW))
                counts = tally(self.transform, *features)
                # An update's range is that of its first days, which its own profile may have left long ago.
                if "learned" not in self.manifest["lineage"]:
                    count_hidden_extremes(self.transform, raw, counts)
                yield counts

        counts = add_tallies(tallies(rows if isinstance(rows, Iterator) else [rows]))
        return drift.compare(
            self.profile, self.transform.names, counts, n_alerts, self.deriving.derivation.unsteady
        )

    @property
    def drift_columns(self) -> list[str]:
        """Those that scores and decisions need. Only a lot needs the others."""
        amount = [self.policy.amount_column] if isinstance(self.policy, ByCost) else []
        return list(dict.fromkeys(self.deriving.columns + amount))

    def record_payment(self, payment: Mapping[str, Any]) -> bool:
        """Adds a payment, blocked or not, to its keys' history. Returns False if it is known already, or too old."""
        return self._recorder.payment(payment) if self._recorder else False

    def record_outcome(self, payment: Any, is_fraud: bool, known_at: Any = None) -> bool:
        """`payment` is its id, or its dict. Returns whether that changed what history knows.

        Where outcomes have times of their own, `known_at` is that time, by default now.
        """
        return self._recorder.outcome(payment, is_fraud, known_at) if self._recorder else False

    @cached_property
    def _recorder(self) -> "Recorder | None":
        """None for a model without history, so that a service can record whichever model it is given."""
        if not self.deriving.derivation.history:
            return None
        from fraud_models.bundle.recording import Recorder

        return Recorder.of(self.deriving.past)

    def _named(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """The row, with its values under the model's own names too."""
        if row.keys() >= self._keys:
            return row
        found = find_columns(self.columns, row)
        return ChainMap({name: row[label] for name, label in found.items()}, cast(dict[str, Any], row))

    def _score(self, raw: pa.RecordBatch) -> np.ndarray:
        if self._raw_model:
            return self.calibration(self._raw_model.margins(*self.transform.read(raw)))
        return self._probability(*self.transform.apply(raw))

    def _score_row(self, row: Mapping[str, Any]) -> float:
        if self._raw_model:
            return float(self.calibration(self._raw_model.margin(self.transform.read_row(row))))
        return float(self._probability(*self.transform.apply_row(row))[0])

    def _probability(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.calibration(self.model.margins(numbers, codes))

    def _decisions(self, probability: np.ndarray, raw: Rows) -> np.ndarray:
        by_cost = isinstance(self.policy, ByCost) and self.policy.amount_column
        return self.policy.decide(probability, self._amount(raw, by_cost) if by_cost else np.empty(0))

    def _amount(self, raw: Rows, name: str) -> np.ndarray:
        if not isinstance(raw, Mapping):
            return self.transform.notation.numbers(raw[name], name)
        require_columns([name], raw)
        return self.transform.row_numbers(raw, [name])

    def _drawn(self, raw: Rows, probability: np.ndarray, decision: np.ndarray) -> dict[str, np.ndarray]:
        if not (rule := self.let_through):
            return {}
        amount = self._amount(raw, rule.amount_column) if rule.amount_column else None
        return dict(
            zip(FIELDS, rule.draw(raw, probability, decision, amount, self.transform.notation), strict=True)
        )

    def _top_features(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        typical = np.array(self.profile.typical, np.float32)
        return top_features(self.model.contributions(numbers, codes, typical))

    def _decide(self, raw: pa.RecordBatch, reasons: bool) -> pa.RecordBatch:
        probability = self._score(raw)
        decision = self._decisions(probability, raw)
        columns = [pa.array(probability), pa.array(DECISIONS).take(decision)]
        columns += map(pa.array, self._drawn(raw, probability, decision).values())
        if reasons:
            columns += reason_columns(
                self._top_features(*self.transform.apply(raw)), raw, self.transform.names
            )
        return pa.record_batch(columns, schema=self.decided_schema(reasons=reasons))

    def _decide_row(self, row: Mapping[str, Any], reasons: bool) -> dict[str, Any]:
        probability = np.array([self._score_row(row)])
        decision = self._decisions(probability, row)
        decided: dict[str, Any] = {"score": float(probability[0]), "decision": DECISIONS[decision[0]]}
        decided |= {name: each.item() for name, each in self._drawn(row, probability, decision).items()}
        if reasons:
            top = self._top_features(*self.transform.apply_row(row))[0]
            names = [self.transform.names[feature] for feature in top if feature >= 0]
            decided["reasons"] = {name: json_value(row[name]) for name in names}
        return decided

    def decided_schema(self, *, reasons: bool, beside: Collection[str] = ()) -> pa.Schema:
        """What `decide` gives for a table, under names that no column `beside` it has."""
        kinds = {"score": pa.float64(), "decision": pa.string()} | (FIELDS if self.let_through else {})
        kinds |= dict.fromkeys(REASON_COLUMNS if reasons else [], pa.string())
        return pa.schema((free_name(name, beside), kind) for name, kind in kinds.items())
