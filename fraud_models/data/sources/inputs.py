"""The tables that a configuration names, checked before any engine starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from fraud_models.config.schema import Config, Data
from fraud_models.data.checks.finding import refuse
from fraud_models.data.checks.labelling import SAY_UNLISTED
from fraud_models.data.sources.limits import check_n_features
from fraud_models.data.sources.preview import Preview
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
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

    def check_columns(
        self, config: Config, since: date | None = None, until: date | None = None
    ) -> list[str]:
        """Refuses all the faults that the first rows show, and returns the notes for the user."""
        preview = self.preview(config, since, until)
        refuse(preview.faults)
        return preview.notes

    def preview(self, config: Config, since: date | None = None, until: date | None = None) -> Preview:
        """An update reads only the days from `since` to `until`. Absent columns are refused at once."""
        refuse(self._absent_columns(config.data))
        check_n_features(config.data.feature_columns(self.traffic.names))
        return Preview.of(config, self.traffic, self.outcomes, since, until)

    def _absent_columns(self, data: Data) -> Iterator[str]:
        needed = [(self.traffic, key, column) for key, column in data.named_columns()]
        if self.outcomes and data.outcomes:
            keys = {
                "data.id": data.id,
                "data.label": data.label,
                "data.outcomes.known_at": data.outcomes.known_at,
            }
            needed += [(self.outcomes, key, column) for key, column in keys.items() if column]
        for source, key, column in needed:
            try:
                source.require([(key, column)])
            except InputError as absent:
                advice = f" {SAY_UNLISTED} If it has no label column, also remove data.label."
                yield f"{absent}{advice if source is self.outcomes and key == 'data.label' else ''}"


def check_apart(config: Config) -> None:
    """So that nothing which clears the work directory's files can reach a source."""
    workdir, outcomes = Location(config.workdir), config.data.outcomes
    for source in [config.data.source, *([outcomes.source] if outcomes else [])]:
        path = f"{source}/"
        if f"{workdir}/".startswith(path) or path.startswith(tuple(f"{workdir / own}/" for own in CLEARED)):
            raise InputError(f"The work directory's files would mix with {source}. Move `workdir`.")
