"""Moves the published model on to a day, or back to the one before it."""

from datetime import date

from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.export import PLAIN_MEMBER, Trained, assemble
from fraud_models.bundle.manifest import Contents
from fraud_models.config.schema import Config
from fraud_models.errors import InputError
from fraud_models.lifecycle.checks import check_bundle, check_features, check_lesson
from fraud_models.lifecycle.days import DAY, Days
from fraud_models.lifecycle.releases import Release, Releases, learning_settings
from fraud_models.lifecycle.replay import Replay
from fraud_models.storage.layout import DAILY, MODEL
from fraud_models.storage.location import Location


def learn(config: Config, releases: Releases, as_of: date, *, force: bool = False) -> Releases:
    """Learns every day that the daily tables add to the current state, and commits the result as a release."""
    days, name = Days.open(config, DAILY), config.daily.strategy
    # With no new row to learn from or to set thresholds on, the model would not change.
    if releases.day and not (
        days.end > releases.day and days.with_rows(days.newest_labelled(releases.day), days.end - DAY)
    ):
        return releases
    replay = (
        Replay.restore(name, days, releases.state(releases.day)) if releases.day else Replay.begin(name, days)
    )

    def require(complaint: str | None, fix: str) -> None:
        if complaint and not force:
            raise InputError(
                f"{complaint} The update was not published, and the last model stays. {fix} "
                "If all is as it should be, add --force."
            )

    while replay.day < days.end:
        lesson, fix = replay.advance(), "Correct that day in the source, or list it in daily.skip."
        require(check_lesson(lesson, replay) or check_features(replay), fix)
    bundle = _bundle(replay)
    require(check_bundle(Bundle(bundle), replay), "Try another daily.strategy.")

    day = replay.day.isoformat()
    replay.save(releases.state(replay.day))
    bundle.write(releases.bundle_folder(day))
    stack = [*releases.stack, *_keep_published(config, releases), Release(day, day, as_of.isoformat())]
    return releases.commit(stack, settings=learning_settings(config))


def publish(config: Config, releases: Releases) -> None:
    """Leaves in place a model that a run has published since the last update."""
    by_run = _published_by_run(config)
    if not by_run or any(release.name == _kept_name(by_run) for release in releases.stack):
        releases.current().publish(Location(config.workdir) / MODEL)


def roll_back(config: Config) -> Release:
    """To the bundle, and the state, before the last update."""
    releases = Releases.open(config)
    if len(releases.stack) < 2:
        raise InputError(f"{releases.folder} holds no earlier model to go back to.")
    *stack, last = releases.stack
    Contents.read(releases.bundle_folder(stack[-1].name)).publish(Location(config.workdir) / MODEL)
    releases.commit(stack, withdrawn=max(last.as_of, releases.withdrawn or ""))
    return stack[-1]


def is_withdrawn(releases: Releases, as_of: date) -> bool:
    """So that a scheduler's retry does not undo a rollback."""
    return as_of.isoformat() <= (releases.withdrawn or "")


def _bundle(replay: Replay) -> Contents:
    days, files = replay.days, replay.learner.export()
    trained = Trained(
        replay.name,
        [{"file": file, **PLAIN_MEMBER} for file in files],
        files,
        replay.transfer.transform,
        held_out=replay.evidence.rows,
        calibration=replay.evidence.calibration,
        lineage={
            "start": days.start.isoformat(),
            "day": replay.day.isoformat(),
            "learned": [day.isoformat() for day in replay.learned],
        },
        adapt=replay.transfer,
    )
    recent = days.with_rows(*days.recent(replay.day))
    return assemble(days.config, days.tables, trained, thresholds_on=recent, profile_on=recent)


def _keep_published(config: Config, releases: Releases) -> list[Release]:
    """A model that a run published is kept too, so that a rollback returns to it."""
    by_run = _published_by_run(config)
    if not by_run or [_kept_name(by_run)] == [release.name for release in releases.stack[-1:]]:
        return []
    by_run.write(releases.bundle_folder(_kept_name(by_run)))
    return [Release(_kept_name(by_run), releases.stack[-1].state if releases.stack else None)]


def _published_by_run(config: Config) -> Contents | None:
    try:
        published = Contents.read(Location(config.workdir) / MODEL)
    except InputError:
        return None
    return None if "day" in published.manifest["lineage"] else published


def _kept_name(bundle: Contents) -> str:
    return f"before-{bundle.seal[:16]}"
