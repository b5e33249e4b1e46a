"""Which days the Spark job must read from the source, for a backtest or for an update."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from fraud_models.config.schema import Config
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import FORMAT, Tables
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import DAY, backtest_settings, days_stage
from fraud_models.lifecycle.releases import Releases
from fraud_models.storage.layout import BACKTEST, DAILY
from fraud_models.storage.stage import Stage, fingerprint


@dataclass(frozen=True)
class Load:
    config: Config
    inputs: Inputs
    stage: Stage
    settings: str  # with the sources' versions, it says whether the tables hold this load already
    as_of: date | None = None  # of an update
    since: date | None = None  # the first day that is not learned yet; None begins anew

    @staticmethod
    def of(config: Config, inputs: Inputs, as_of: date | None) -> "Load":
        if as_of is None:
            return Load(config, inputs, days_stage(config, BACKTEST), backtest_settings(config))
        if as_of > datetime.now(UTC).date():
            raise InputError(f"--as-of {as_of} has not begun yet in UTC, so the day before it is not whole.")
        releases, stage = Releases.open(config), days_stage(config, DAILY)
        releases.require_same_settings(config)
        if releases.day and not stage.done:
            raise InputError(
                f"{stage.folder} is missing. Restore it, or delete {releases.folder} to begin anew."
            )
        if stage.done and stage.manifest["format"] > FORMAT:
            raise InputError(f"{stage.folder} was written by a later release. Upgrade tabfraud.")
        features = stage.manifest["features"] if releases.day else []
        if excluded := set(features) - set(config.data.feature_columns(features)):
            raise InputError(
                f"The model has learned from {min(excluded)!r}, which is no longer a feature. "
                f"Delete {releases.folder} to begin anew without it. The published model stays meanwhile."
            )
        since = releases.day and releases.day - (config.lag - 1) * DAY
        return Load(config, inputs, stage, fingerprint(backtest_settings(config), str(as_of)), as_of, since)

    @property
    def is_done(self) -> bool:
        return Tables.are_current(self.stage, self.settings, self.inputs.versions)

    def check_columns(self) -> list[str]:
        """Returns the notes for the user."""
        if self.since:
            self.inputs.traffic.require(("The model", name) for name in self.stage.manifest["features"])
        return self.inputs.check_columns(self.config, self.since, self.as_of)
