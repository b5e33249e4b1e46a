"""The bundles that updates have published, and the state that each one's successor starts from.

One small file says which is current. Replacing it is what commits an update or a rollback.
"""

from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import Any

from fraud_models.bundle.manifest import Contents
from fraud_models.config.schema import Config
from fraud_models.errors import InputError
from fraud_models.storage.layout import DAILY
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

FORMAT = 1
N_KEPT = 30
_FILE = "releases.json"
# What may change from one update to the next. Anything else would make the state mean something else.
_READING = {"source", "outcomes", "as_of", "encoding", "time_format", "positive", "negative", "unknown"}
_FREE = {
    "data": _READING | {"exclude", "scores", "segment"},
    "daily": {"strategies", "compare", "block_days", "retention", "skip"},
}


def learning_settings(config: Config) -> dict[str, Any]:
    """Only what was set, so that a release which adds a key, or changes a default, still opens the state."""
    settings: dict[str, Any] = {"seed": config.seed, "daily.strategy": config.daily.strategy}
    for section, free in _FREE.items():
        given = getattr(config, section).model_dump(mode="json", exclude=free, exclude_defaults=True)
        settings |= {f"{section}.{key}": value for key, value in given.items()}
    return settings


@dataclass(frozen=True)
class Release:
    name: str  # its folder
    state: str | None  # the day whose state goes with it
    as_of: str = ""  # of the update that made it


@dataclass(frozen=True)
class Releases:
    folder: Location
    settings: dict[str, Any]
    stack: list[Release] = field(default_factory=list)  # the current one is last
    withdrawn: str | None = None  # the latest `as_of` that was rolled back

    @staticmethod
    def open(config: Config) -> "Releases":
        folder = Location(config.workdir) / DAILY
        if not (folder / _FILE).is_file():
            return Releases(folder, learning_settings(config))
        try:
            saved = (folder / _FILE).read_json()
            if saved["format"] > FORMAT:
                raise InputError(
                    f"{folder} has format {saved['format']}, and this release reads up to {FORMAT}. Upgrade tabfraud."
                )
            return Releases(
                folder, saved["settings"], [Release(**each) for each in saved["stack"]], saved["withdrawn"]
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder / _FILE} is damaged. Restore it, or delete {folder} to begin anew."
            ) from None

    @property
    def day(self) -> date | None:
        """The day that the current state is for."""
        state = self.stack[-1].state if self.stack else None
        return date.fromisoformat(state) if state else None

    def require_same_settings(self, config: Config) -> None:
        now = learning_settings(config)
        if self.day and (
            changed := [key for key in now | self.settings if now.get(key) != self.settings.get(key)]
        ):
            raise InputError(
                f"{changed[0]} has changed since the updates in {self.folder} began. Restore it, or delete that "
                "folder to learn from the source's first day again. The published model stays meanwhile."
            )

    def bundle_folder(self, name: str) -> Location:
        return self.folder / f"releases/{name}/model"

    def state(self, day: date) -> Stage:
        return Stage(self.folder / f"releases/{day}/state")

    def current(self) -> Contents:
        return Contents.read(self.bundle_folder(self.stack[-1].name))

    def commit(self, stack: list[Release], **changes: Any) -> "Releases":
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
