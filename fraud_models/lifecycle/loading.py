"""Which days the Spark job must read from the source, for a backtest or for an update, and which it may replace."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple

from fraud_models.config.schema import Config
from fraud_models.config.strategies import strategy_of
from fraud_models.data.checks.finding import refuse
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables, settings_fingerprint, tables_stage
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import DAY
from fraud_models.lifecycle.releases import Releases
from fraud_models.storage.layout import BACKTEST, DAILY
from fraud_models.storage.stage import Stage, fingerprint

_LONG_AGO = date(1900, 1, 1)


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
    state_day: date | None = None  # of the update before it; None begins anew
    tuned: bool = False  # the update's strategy is one that learns new categories and columns

    @staticmethod
    def of(config: Config, inputs: Inputs, as_of: date | None) -> "Load":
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
        if releases.day and not stage.done:
            raise InputError(
                f"{stage.folder} is missing. Restore it, or delete {releases.folder} to begin anew."
            )
        manifest = Tables.open(config, DAILY).manifest if stage.done else {}
        features = manifest["features"] if releases.day else []
        if (
            excluded := set(features)
            - set(config.data.feature_columns(features))
            - set(manifest.get("left_out", ()))
        ):
            raise InputError(
                f"The model has learned from {min(excluded)!r}, which is no longer a feature. "
                f"Delete {releases.folder} to begin anew without it. The published model stays meanwhile."
            )
        tuned, retention = strategy_of(releases.strategy(config)).tuned, config.daily.retention
        settings = fingerprint(settings_fingerprint(config, DAILY), str(as_of), tuned, str(retention))
        return Load(config, inputs, stage, settings, as_of, releases.day, tuned)

    @property
    def is_done(self) -> bool:
        return Tables.are_current(self.stage, self.settings, self.inputs.versions)

    @property
    def features(self) -> list[str]:
        """They are those of the first update. One that has been empty so far may still be excluded."""
        return self.config.data.feature_columns(
            self.stage.manifest["features"] if self.state_day else self.inputs.traffic.names
        )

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
            and not self.state_day
            and not data.outcomes
            and "label_delay" not in data.model_fields_set
        ):
            preview.faults.append(
                "Set data.label_delay to the time after which a row's label is final, such as 30d, or to 0 if it "
                "is known at once. Otherwise frauds that are not reported yet would be learned as genuine."
            )
        refuse(preview.faults)
        return preview.notes


def is_whole(found: DayCounts, stored: DayCounts, *, at_the_edge: bool) -> bool:
    """Whether the source's rows of a learned day may replace the stored ones.

    A source need not hold old days, so it may hold a mere part of one: a few late rows, or the end of its first.
    """
    if at_the_edge:
        return all(now >= before for now, before in zip(found, stored, strict=True))
    return 2 * found.rows >= stored.rows and 2 * found.labelled >= stored.labelled
