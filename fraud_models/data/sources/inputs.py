"""The tables that a configuration names, checked before any engine starts."""

from dataclasses import dataclass

from fraud_models.config.schema import Config
from fraud_models.data.checks.labelling import SAY_UNLISTED
from fraud_models.data.sources.limits import check_n_features
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError, suggestion
from fraud_models.storage.layout import CLEARED
from fraud_models.storage.location import Location


@dataclass(frozen=True)
class Inputs:
    traffic: Source
    outcomes: Source | None

    @staticmethod
    def open(config: Config) -> "Inputs":
        data = config.data
        inputs = Inputs(
            Source.open(data.source, data.encoding),
            Source.open(data.outcomes.source, data.encoding) if data.outcomes else None,
        )
        check_apart(config)
        return inputs

    @property
    def _sources(self) -> list[Source]:
        return [source for source in (self.traffic, self.outcomes) if source]

    @property
    def locations(self) -> list[Location]:
        return [source.location for source in self._sources]

    @property
    def versions(self) -> dict[str, str]:
        return {source.location.uri: source.version for source in self._sources}

    def check_columns(self, config: Config) -> None:
        data = config.data
        self.traffic.require(data.named_columns())
        check_n_features(data.feature_columns(self.traffic.names))
        if self.outcomes and data.outcomes and data.id:
            self.outcomes.require([("data.id", data.id), ("data.outcomes.known_at", data.outcomes.known_at)])
            if data.label and data.label not in self.outcomes.names:
                raise InputError(
                    f"data.label names the column {data.label!r}, which {self.outcomes.location} does not have."
                    f"{suggestion(data.label, self.outcomes.names)} {SAY_UNLISTED} If it has no label column, "
                    "also remove data.label."
                )


def check_apart(config: Config) -> None:
    """So that nothing which clears the work directory's files can reach a source."""
    workdir, outcomes = Location(config.workdir), config.data.outcomes
    for source in [config.data.source, *([outcomes.source] if outcomes else [])]:
        path = f"{source}/"
        if f"{workdir}/".startswith(path) or path.startswith(tuple(f"{workdir / own}/" for own in CLEARED)):
            raise InputError(f"The work directory's files would mix with {source}. Move `workdir`.")
