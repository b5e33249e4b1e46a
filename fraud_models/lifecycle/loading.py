"""Which days the Spark job must read from the source, for a backtest or for an update, and which it may replace."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple

from fraud_models.config.schema import Config
from fraud_models.config.strategies import strategy_of
from fraud_models.data.checks.finding import refuse
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables, settings_fingerprint, tables_stage
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import DAY
from fraud_models.lifecycle.releases import Releases, learning_settings
from fraud_models.lifecycle.trained import Trained
from fraud_models.storage.layout import BACKTEST, DAILY
from fraud_models.storage.stage import Stage, fingerprint

_LONG_AGO = date(1900, 1, 1)
_MIN_ROWS_KEPT, _MANY_FRAUDS = 0.9, 10


class DayCounts(NamedTuple):
    rows: int
    labelled: int
    frauds: int


@dataclass(frozen=True)
class Load:
    config: Config
    inputs: Inputs
    stage: Stage
    settings: str  # with the sources' versions, it says whether the tables hold this load already
    as_of: date | None = None  # of an update
    state_day: date | None = None  # up to which the stored tables have been learned; None builds them anew
    tuned: bool = False  # the update's strategy is one that learns new categories and columns
    force: bool = False
    wanted: tuple[str, ...] = ()  # features that the published model uses
    derived: Derivation | None = None  # that model's

    @staticmethod
    def of(config: Config, inputs: Inputs, as_of: date | None, *, force: bool = False) -> "Load":
        if not config.data.time:
            raise InputError("Daily learning needs data.time, the column that says when a row happened.")
        if as_of is None:
            return Load(
                config, inputs, tables_stage(config, BACKTEST), settings_fingerprint(config, BACKTEST)
            )
        if as_of > datetime.now(UTC).date():
            raise InputError(f"--as-of {as_of} has not begun yet in UTC, so the day before it is not whole.")
        releases, stage = Releases.open(config), tables_stage(config, DAILY)
        releases.require_same_settings(config)
        strategy, retention = releases.strategy(config), config.daily.retention
        if fault := config.retention_fault(strategy):
            raise InputError(f"{fault}.")
        if releases.day and not stage.done:
            raise InputError(
                f"{stage.folder} is missing. Restore it, or delete {releases.folder} to begin anew."
            )
        manifest, day = Tables.open(config, DAILY).manifest if stage.done else {}, releases.day
        tuned = strategy_of(strategy).tuned
        if (
            not day
            and manifest
            and releases.settings == learning_settings(config, strategy)
            and (tuned or not retention)
        ):
            # Every update was rolled back. The tables may hold days that the source no longer does.
            day = min(date.fromisoformat(manifest["end"]), as_of)
        features = set(manifest["features"]) - set(manifest.get("left_out", ())) if day else set()
        if excluded := features - set(config.data.feature_columns(list(features))):
            raise InputError(
                f"The model has learned from {min(excluded)!r}, which is no longer a feature. "
                f"Delete {releases.folder} to begin anew without it. The published model stays meanwhile."
            )
        published = releases.published() if tuned else None
        wanted = tuple(Trained.of_bundle(published).transform.names) if published else ()
        derived = published.derivation if published and published.derivation != Derivation() else None
        settings = fingerprint(
            settings_fingerprint(config, DAILY), str(as_of), tuned, str(retention), force, wanted
        )
        return Load(config, inputs, stage, settings, as_of, day, tuned, force, wanted, derived)

    @property
    def is_done(self) -> bool:
        return Tables.are_current(self.stage, self.settings, self.inputs.versions)

    @property
    def features(self) -> list[str]:
        """Those of the first update, and any that a later run has added. One that has been empty may be excluded."""
        names = self.inputs.traffic.names
        if self.state_day:
            names = [*self.stage.manifest["features"], *(name for name in self.wanted if name in names)]
        return self.config.data.feature_columns(list(dict.fromkeys(names)))

    @property
    def first_unlearned(self) -> date:
        return self.state_day - (self.config.lag - 1) * DAY if self.state_day else date.min

    @property
    def since(self) -> date | None:
        """The first day to read. Learned days are read again, for late rows and labels, until they expire."""
        retention = self.config.daily.retention
        oldest = self.as_of - retention.days * DAY if self.as_of and retention else None
        if self.state_day:
            return min(oldest or _LONG_AGO, self.first_unlearned)
        return oldest if self.tuned else None

    def check_columns(self) -> list[str]:
        """Returns the notes for the user."""
        if self.state_day:
            self.inputs.traffic.require(("The model", name) for name in self.features)
        preview, data = self.inputs.preview(self.config, self.since, self.as_of), self.config.data
        if (
            self.as_of
            and (data.history or not self.state_day)
            and not data.outcomes
            and not data.states_delay
        ):
            preview.faults.append(
                "Set data.label_delay to the time after which a row's label is final, such as 30d, or to 0 if it "
                "is known at once. Otherwise frauds that are not reported yet would be learned as genuine."
            )
        refuse(preview.faults)
        return preview.notes


def partial_days(
    found: Mapping[str, DayCounts], stored: Mapping[str, DayCounts], edge: str, *, force: bool
) -> set[str]:
    """The learned days that the source holds too little of, so that the stored ones must stay.

    A source need not hold old days, and may hold a mere part of one. Up to `edge`, where the source begins, a day
    may therefore lose nothing. After it, a day may lose a little through corrections, or with `force` anything.
    """
    cut, thinned, emptied = set(), set(), {}
    for day, now in found.items():
        before = stored[day]
        if day <= edge and any(n < m for n, m in zip(now, before, strict=True)):
            cut.add(day)
        elif now.rows < _MIN_ROWS_KEPT * before.rows or 2 * now.labelled < before.labelled:
            thinned.add(day)
        elif 2 * now.frauds < before.frauds:
            emptied[day] = before.frauds - now.frauds
    damaged = thinned | (set(emptied) if sum(emptied.values()) >= _MANY_FRAUDS else set())
    return cut if force else cut | damaged
