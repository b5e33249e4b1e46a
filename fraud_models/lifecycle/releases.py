"""Every model that has been published in WORKDIR/model, and the way back. Nothing else writes that folder.

One small file says which release is current. Replacing it is what commits a release or a rollback.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import Any

from fraud_models.bundle.manifest import Contents
from fraud_models.config.schema import Config
from fraud_models.errors import InputError
from fraud_models.lifecycle.stores import NOT_FILLED, fill_store
from fraud_models.progress import say
from fraud_models.storage.layout import DAILY, MODEL
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

FORMAT = 2
BEATS_GUESSING = "The model is better than guessing"  # the name of that check among a release's findings
N_KEPT = 30
_FILE = "releases.json"
# What may change from one update to the next. Anything else would make the state mean something else.
_READING = {"source", "outcomes", "as_of", "encoding", "time_format", "positive", "negative", "unknown"}
_VOUCHING = {"known_in_advance", "max_unlabelled_cg", "max_weight"}
_FREE = {
    "data": _READING | _VOUCHING | {"exclude", "scores", "segment", "blocked_values", "allowed_values"},
    "daily": {"strategy", "strategies", "compare", "block_days", "retention", "skip"},
}


def learning_settings(config: Config, strategy: str) -> dict[str, Any]:
    """Only what was set, so that a release which adds a key, or changes a default, still opens the state."""
    settings: dict[str, Any] = {"seed": config.seed, "daily.strategy": strategy}
    for section, free in _FREE.items():
        given = getattr(config, section).model_dump(mode="json", exclude=free, exclude_defaults=True)
        settings |= {f"{section}.{key}": value for key, value in given.items()}
    return settings


@dataclass(frozen=True)
class Release:
    name: str  # its folder: an update's day, or else it ends in the bundle's checksum
    state: str | None  # the day of the update state that goes with it
    as_of: str = ""  # of the update that made it
    findings: list[dict[str, Any]] = field(default_factory=list)  # the gate's

    @property
    def is_update(self) -> bool:
        return self.name == self.state


@dataclass(frozen=True)
class Releases:
    workdir: Location
    settings: dict[str, Any] = field(default_factory=dict)  # of the updates
    stack: list[Release] = field(default_factory=list)  # the current one is last
    withdrawn: str | None = None  # the latest `as_of` that was rolled back

    @staticmethod
    def open(config: Config) -> "Releases":
        empty = Releases(Location(config.workdir))
        if not (file := empty.folder / _FILE).is_file():
            return empty
        try:
            saved = file.read_json()
            if saved["format"] > FORMAT:
                raise InputError(
                    f"{empty.folder} has format {saved['format']}, and this release reads up to {FORMAT}. "
                    "Upgrade tabfraud."
                )
            stack = [Release(**each) for each in saved["stack"]]
            return Releases(empty.workdir, saved["settings"], stack, saved["withdrawn"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{file} is damaged. Restore it, or delete {empty.folder} to begin anew."
            ) from None

    @property
    def folder(self) -> Location:
        return self.workdir / DAILY

    @property
    def day(self) -> date | None:
        """The day that the current update state is for."""
        state = self.stack[-1].state if self.stack else None
        return date.fromisoformat(state) if state else None

    def strategy(self, config: Config) -> str:
        """Updates carry on with the strategy that they began with, unless the configuration names one."""
        return config.daily.strategy or (
            self.settings["daily.strategy"] if self.day else config.default_strategy
        )

    def require_same_settings(self, config: Config) -> None:
        now = learning_settings(config, self.strategy(config))
        if self.day and (
            changed := [key for key in now | self.settings if now.get(key) != self.settings.get(key)]
        ):
            raise InputError(
                f"{changed[0]} has changed since the updates in {self.folder} began. Restore it, or delete that "
                "folder to learn from the source's first day again. The published model stays meanwhile."
            )

    def bundle_folder(self, name: str) -> Location:
        return self.folder / f"releases/{name}/model"

    def state(self, day: date | str) -> Stage:
        return Stage(self.folder / f"releases/{day}/state")

    def current(self) -> Contents:
        return Contents.read(self.bundle_folder(self.stack[-1].name))

    def published(self) -> Contents | None:
        try:
            return Contents.read(self.workdir / MODEL)
        except InputError:
            return None

    def last_not_from(self, sources: dict[str, str]) -> Contents | None:
        """What was published before any model of these versions of the source."""
        for folder in [self.workdir / MODEL, *(self.bundle_folder(each.name) for each in self.stack[-2::-1])]:
            with suppress(InputError):
                if (bundle := Contents.read(folder)).manifest["lineage"].get("sources") != sources:
                    return bundle
        return None

    def accepts_weak_model(self) -> bool:
        """One that cannot beat guessing may still be the first, or replace another such."""
        findings = self.stack[-1].findings if self.stack else []
        return not self.published() or any(
            each["check"] == BEATS_GUESSING and not each["passed"] for each in findings
        )

    def add(self, bundle: Contents, release: Release, **changes: Any) -> "Releases":
        """Commits a release and publishes it. A published model that is no release yet is kept as one first."""
        stack = list(self.stack)
        if (stranger := self._stranger()) and stranger != bundle:
            stack.append(self.release_of(stranger, "before"))
            stranger.write(self.bundle_folder(stack[-1].name))
        if stack and stack[-1].name == release.name:  # a run that is repeated, or finished after a kill
            stack.pop()
        if not self._holds(release.name, bundle):
            bundle.write(self.bundle_folder(release.name))
        fill_store(self.workdir, bundle, self.workdir / MODEL)
        releases = self._commit([*stack, release], **changes)
        bundle.publish(self.workdir / MODEL)
        return releases

    def release_of(
        self, bundle: Contents, origin: str, findings: list[dict[str, Any]] | None = None
    ) -> Release:
        """For a bundle that no update made. It leaves the update state as it is."""
        state = self.stack[-1].state if self.stack else None
        return Release(f"{origin}-{bundle.release}", state, findings=findings or [])

    def publish(self) -> None:
        """Finishes a release that was committed and then killed. A model that was put there by hand stays."""
        if self.stack and not self._stranger():
            self._publish(self.current())

    def roll_back(self) -> Release:
        """To the bundle, and the update state, before the last release."""
        if len(self.stack) < 2:
            raise InputError(f"{self.folder} holds no earlier model to go back to.")
        *stack, last = self.stack
        self._publish(Contents.read(self.bundle_folder(stack[-1].name)))
        self._commit(stack, withdrawn=max(last.as_of, self.withdrawn or ""))
        return stack[-1]

    def is_withdrawn(self, as_of: date) -> bool:
        """So that a scheduler's retry does not undo a rollback."""
        return as_of.isoformat() <= (self.withdrawn or "")

    def _publish(self, bundle: Contents) -> None:
        if not fill_store(self.workdir, bundle, self.workdir / MODEL):
            say("warning", f"Warning: {NOT_FILLED} It stays as it was.")
        bundle.publish(self.workdir / MODEL)

    def _holds(self, name: str, bundle: Contents) -> bool:
        try:
            return Stage(self.bundle_folder(name)).done and Contents.read(self.bundle_folder(name)) == bundle
        except InputError:
            return False

    def _stranger(self) -> Contents | None:
        """The published model, if it is not one of the releases."""
        published = self.published()
        if not published or (self.day and "day" in published.manifest["lineage"]):
            return None
        return None if any(each.name.endswith(published.release) for each in self.stack) else published

    def _commit(self, stack: list[Release], **changes: Any) -> "Releases":
        """Then deletes what is no longer listed."""
        releases = replace(self, stack=stack[-N_KEPT:], **changes)
        listed = [asdict(release) for release in releases.stack]
        (self.folder / _FILE).write_json(
            {
                "format": FORMAT,
                "settings": releases.settings,
                "stack": listed,
                "withdrawn": releases.withdrawn,
            }
        )
        kept = {name for release in releases.stack for name in (release.name, release.state)}
        for folder in (self.folder / "releases").folders():
            if folder.name not in kept:
                folder.delete()
        return releases
