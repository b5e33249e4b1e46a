"""Moves the published model on to a day."""

from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from fraud_models.bundle.manifest import Contents
from fraud_models.config.models import MODELS, WITHOUT_A_RUN
from fraud_models.config.schema import Config
from fraud_models.config.strategies import DEFAULT_STRATEGY, STRATEGIES, strategy_of
from fraud_models.data.checks.finding import Finding
from fraud_models.lifecycle.choice import Recipe
from fraud_models.lifecycle.day_checks import check_features, check_labels, check_training
from fraud_models.lifecycle.days import DAY, Days
from fraud_models.lifecycle.forward_scores import ENOUGH_FRAUDS
from fraud_models.lifecycle.gate import beats_guessing, not_worse, require
from fraud_models.lifecycle.learning_schedule import LearningSchedule, tune
from fraud_models.lifecycle.packaging import MIN_THRESHOLD_ROWS, Rules, Traffic, make_bundle
from fraud_models.lifecycle.plan import Train
from fraud_models.lifecycle.releases import Release, Releases, learning_settings
from fraud_models.lifecycle.replay import Replay
from fraud_models.lifecycle.trained import Trained
from fraud_models.progress import say
from fraud_models.storage.layout import DAILY, RESULTS, STAGES

MAX_RELEARNED_DAYS = 28  # the second paper's strategies go back so far for a corrected day
_NOT_WORSE = "The new model's recipe is no worse than the published one's"


def has_news(days: Days, releases: Releases) -> bool:
    """With no new row to learn from or to set thresholds on, the model would not change."""
    day = releases.day
    return not day or (days.end > day and bool(days.with_rows(days.newest_labelled(day), days.end - DAY)))


def update(config: Config, as_of: date, train: Train, *, force: bool = False) -> None:
    """Learns what the daily tables add to the current state, and releases the result if it passes the gate."""
    days, releases = Days.open(config, DAILY), Releases.open(config)
    if has_news(days, releases):
        _Update(days, releases, train, force).release(as_of)
        (releases.folder / STAGES).delete()


@dataclass
class _Update:
    days: Days
    releases: Releases
    train: Train
    force: bool

    def release(self, as_of: date) -> None:
        days, config, releases = self.days, self.days.config, self.releases
        replay, twin, findings = self._resume() or self._begin(), None, []
        accepted = self._state.get(
            "accepted", ""
        )  # the last day whose unusual labels the user has vouched for
        tuned = replay.schedule.strategy.tuned
        while replay.day < days.end:
            if not twin or replay.day <= self._cutoff:
                twin = replay.model, replay.learned[1] if tuned else days.newest_labelled(replay.day)
            # A model that trains anew on all days need not do so for each one that it catches up on.
            new = replay.advance(learning=not tuned or replay.day + DAY in (self._cutoff, days.end))
            unchecked = new.day.isoformat() not in self._unchanged
            complaint = check_labels(new, days, accepted) if unchecked else None
            if not releases.day or replay.day > releases.day:
                complaint = complaint or check_features(days, replay.day - DAY)
            if complaint := complaint or check_training(new, replay):
                findings.append(Finding(f"{new.day} is a usual day", False, complaint))
                self._require(findings, "Correct that day in the source, or list it in daily.skip.")
                accepted = new.day.isoformat()

        compared = self._compare(twin)
        if self._published:
            compared.append(beats_guessing(replay.forward.rows))
        self._require(compared, "Check the source's latest days, or try another daily.strategy.")
        for finding in compared[:-1]:
            say("note", finding.message)

        day, bundle = replay.day.isoformat(), self._bundle(replay)
        replay.save(
            releases.state(day), digests=days.digests(days.newest_labelled(replay.day)), accepted=accepted
        )
        release = Release(day, day, as_of.isoformat(), [asdict(each) for each in findings + compared])
        releases.add(bundle, release, settings=learning_settings(config, self._name))

    def _require(self, findings: list[Finding], fix: str) -> None:
        if not self.force:
            require(findings, fix)

    @cached_property
    def _name(self) -> str:
        return self.releases.strategy(self.days.config)

    @cached_property
    def _published(self) -> Contents | None:
        return self.releases.published()

    @cached_property
    def _state(self) -> dict[str, Any]:
        return self.releases.state(self.releases.day).manifest if self.releases.day else {}

    @cached_property
    def _digests(self) -> dict[str, str]:
        return self.days.digests(self.days.newest_labelled(self.days.end))

    @cached_property
    def _unchanged(self) -> set[str]:
        """The days that an earlier update has checked, as they are now."""
        return {day for day, _ in self._digests.items() & self._state.get("digests", {}).items()}

    @cached_property
    def _schedule(self) -> LearningSchedule:
        strategy, days = strategy_of(self._name), self.days
        if not strategy.tuned:
            return LearningSchedule.fixed(self._name, days)
        # A later run's winner takes the place of the recipe that the updates have had.
        known = [_recipe_of(self._published), Recipe(**self._state["recipe"]) if self._state else None]
        known = [each for each in known if each and strategy.model in (None, each.model)]
        recipe = known[0] if known else None
        if (
            recipe and recipe.settings is None
        ):  # there were too few days to tune on, and there may be more now
            recipe = tune(days, days.end, recipe.model, self.train)
        return LearningSchedule(
            self._name, days, recipe or tune(days, days.end, self._untuned_model(), self.train)
        )

    def _untuned_model(self) -> str:
        if model := strategy_of(self._name).model:
            return model
        results = self.releases.workdir / RESULTS
        return results.read_json()["recommended"] if results.is_file() else WITHOUT_A_RUN

    @cached_property
    def _cutoff(self) -> date:
        """The day whose model is compared with the published recipe, on the days that have been labelled since."""
        days = self.days
        periods = days.split(days.labelled_by(days.end), ENOUGH_FRAUDS)
        return days.first_to_know(date.fromisoformat(periods[0][-1])) if periods else days.end

    def _replay(self, schedule: LearningSchedule) -> Replay:
        return Replay(schedule, self.train, self.days.config.resources.cpus)

    def _begin(self) -> Replay:
        """A tuned model begins at the cutoff, since its scores from there on are all that it needs of the past."""
        schedule, days = self._schedule, self.days
        if not schedule.strategy.tuned:
            return self._replay(schedule).begin(days.start)
        return self._replay(schedule).begin(self._cutoff if schedule.period(self._cutoff, None) else days.end)

    def _resume(self) -> Replay | None:
        """From the latest state whose days have not been corrected since, or have expired."""
        schedule, releases, days = self._schedule, self.releases, self.days
        stored, tuned = days.with_rows(date.min, days.end), schedule.strategy.tuned
        if not releases.day:
            return None
        since = "" if tuned else (days.newest_labelled(releases.day) - MAX_RELEARNED_DAYS * DAY).isoformat()
        for name in dict.fromkeys(each.state for each in reversed(releases.stack) if each.state):
            saved, newest = releases.state(name).manifest, days.newest_labelled(date.fromisoformat(name))
            if tuned and saved["recipe"] != asdict(schedule.recipe):
                break
            now = {day: digest for day, digest in days.digests(newest).items() if day >= since}
            if "digests" not in saved or now.items() <= saved["digests"].items():
                return self._replay(schedule).restore(releases.state(name))
            if newest.isoformat() < stored[0]:  # an earlier state would have to learn days that are gone
                break
        can_begin_anew = tuned or not days.config.daily.retention
        return None if can_begin_anew else self._replay(schedule).restore(releases.state(releases.day))

    def _compare(self, twin: tuple[Trained, date] | None) -> list[Finding]:
        """The new model has learned every day, so an earlier one of its recipe, its twin, is scored in its place."""
        days, published = self.days, self._published
        if not published:
            return []
        if not twin and self._cutoff < days.end and self._schedule.period(self._cutoff, None):
            earlier = self._replay(self._schedule).begin(self._cutoff)
            twin = earlier.model, earlier.learned[1]
        scored, period = [], days.with_rows(twin[1] + DAY, days.newest_labelled(days.end)) if twin else ()
        if self._cutoff < days.end:  # of a long catch-up, the last days suffice
            period = tuple(day for day in period if day > days.newest_labelled(self._cutoff).isoformat())
        if twin and period and (rival := self._rival(published, twin)):
            scored = [model.on(days.tables, period) for model in (twin[0], rival)]
        if not (scored and scored[0] and scored[1]):
            return [
                Finding(
                    _NOT_WORSE, True, "No labelled day is left on which to compare with the published model."
                )
            ]
        where = f"On {period[0]}{f' to {period[-1]}' * (len(period) > 1)}, which neither recipe had learned"
        names = f"new ({self._label})", f"published ({published.manifest['name']})"
        return [not_worse(_NOT_WORSE, where, (names[0], scored[0]), (names[1], scored[1]))]

    def _rival(self, published: Contents, twin: tuple[Trained, date]) -> Trained | None:
        """The published recipe, up to the same day as the twin: a release if there is one, or else a new fit."""
        last = twin[1]
        releases, cpus = self.releases, self.days.config.resources.cpus
        if _last_learned(published) <= last.isoformat():
            return Trained.of_bundle(published, cpus)
        for release in reversed(releases.stack):
            if release.is_update and self.days.newest_labelled(date.fromisoformat(release.name)) <= last:
                earlier = releases.state(release.name).manifest
                if "day" in published.manifest["lineage"] and earlier.get("recipe") == self._state.get(
                    "recipe"
                ):
                    return Trained.of_bundle(Contents.read(releases.bundle_folder(release.name)), cpus)
                break
        name, day = published.manifest["name"], self.days.first_to_know(last)
        if name in STRATEGIES:
            schedule = LearningSchedule.fixed(name, self.days)
        elif name in MODELS:
            recipe = _recipe_of(published) or Recipe(name, None)
            if (
                recipe.settings is None
                and self._schedule.strategy.tuned
                and self._schedule.recipe.model == name
            ):
                recipe = self._schedule.recipe
            schedule = LearningSchedule(DEFAULT_STRATEGY, self.days, recipe)
        else:
            return None
        if (
            schedule.recipe == self._schedule.recipe
            and schedule.strategy.tuned == self._schedule.strategy.tuned
        ):
            return twin[0]
        return self._replay(schedule).begin(day).model if schedule.period(day, None) else None

    @property
    def _label(self) -> str:
        schedule = self._schedule
        return schedule.recipe.model if schedule.strategy.tuned else schedule.name

    def _bundle(self, replay: Replay) -> Contents:
        days, config, schedule = self.days, self.days.config, self._schedule
        recent = days.recent(replay.day, MIN_THRESHOLD_ROWS)
        # Thresholds go by rows that their scorer had not learned: the latest days, and then the forward scores.
        traffic = Traffic.of(
            config, days.tables, replay.model, days.with_rows(replay.learned[1] + DAY, replay.day)
        )
        margins = np.append(
            traffic.margins, replay.forward.latest_traffic(MIN_THRESHOLD_ROWS - len(traffic.margins))
        )
        if config.decisions.costs or len(margins) < MIN_THRESHOLD_ROWS / 10:  # forward scores have no amounts
            traffic = Traffic.of(config, days.tables, replay.model, recent)
        else:
            traffic = Traffic(margins, np.empty(0))
        rules = Rules.fit(config, replay.forward.calibration, replay.forward.rows, traffic)
        lineage = {
            "strategy": schedule.name,
            "start": days.start.isoformat(),
            "day": replay.day.isoformat(),
            "learned": [day.isoformat() for day in replay.learned],
            **({"recipe": asdict(schedule.recipe)} if schedule.strategy.tuned else {}),
        }
        return make_bundle(
            config,
            days.tables,
            self._label,
            replay.model,
            rules,
            traffic=traffic,
            profile_on=recent,
            lineage=lineage,
        )


def _recipe_of(bundle: Contents | None) -> Recipe | None:
    saved = bundle and bundle.manifest["lineage"].get("recipe")
    return Recipe(**saved) if saved else None


def _last_learned(bundle: Contents) -> str:
    """A day, as text. A bundle that does not say may have learned them all."""
    lineage = bundle.manifest["lineage"]
    return lineage["learned"][1] if "learned" in lineage else (lineage.get("until") or str(date.max))[:10]
