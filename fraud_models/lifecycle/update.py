"""Moves the published model on to a day."""

from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from fraud_models.bundle.manifest import Contents
from fraud_models.config.models import WITHOUT_A_RUN
from fraud_models.config.schema import Config
from fraud_models.config.strategies import strategy_of
from fraud_models.data.checks.finding import Finding, warn_of_failed
from fraud_models.lifecycle.choice import Recipe
from fraud_models.lifecycle.comparison import Comparison, StandIn, last_learned, recipe_of
from fraud_models.lifecycle.day_checks import FeatureChecks, check_counts, check_skill, check_training
from fraud_models.lifecycle.days import DAY, Days, each_day
from fraud_models.lifecycle.forward_scores import ENOUGH_FRAUDS, ForwardScores
from fraud_models.lifecycle.gate import beats_guessing, require
from fraud_models.lifecycle.learning_schedule import LearningSchedule, tune
from fraud_models.lifecycle.model_card import TrackRecord
from fraud_models.lifecycle.packaging import MIN_THRESHOLD_ROWS, Rules, Traffic, make_bundle
from fraud_models.lifecycle.plan import Train
from fraud_models.lifecycle.releases import Release, Releases, learning_settings
from fraud_models.lifecycle.replay import Replay
from fraud_models.progress import say
from fraud_models.storage.layout import DAILY, RESULTS, STAGES

MAX_RELEARNED_DAYS = 28  # the second paper's strategies go back so far for a corrected day
FIRST_CHECKED_DAYS = 28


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
    # The last unusual day that the user has vouched for, from which on rates are compared.
    _accepted: str = ""
    _overruled: list[Finding] = field(default_factory=list)

    def release(self, as_of: date) -> None:
        days, releases, published = self.days, self.releases, self._published
        self._accepted = self._state.get("accepted", "")
        expired = ForwardScores(self._state.get("evidence", {})).counts
        for day in self._unchecked:
            self._require_usual(day, check_counts(days, day, expired, self._accepted))
        replay = self._resume() or self._begin()
        stand_in = self._catch_up(replay)

        findings = [beats_guessing(replay.forward.rows)]
        if published:
            comparison = Comparison(replay.schedule, releases, published, self.train)
            findings = [
                comparison.of_recipes(stand_in, self._cutoff),
                comparison.of_inputs(replay.model),
                *findings,
            ]
            other_strategy = "" if releases.day else " Or try another daily.strategy."
            # Once updates have begun, the forward scores are those of the published model too.
            weak = releases.accepts_weak_model() or "day" in published.manifest["lineage"]
            if not self.force:
                require(findings, f"Check the source.{other_strategy}", accept_weak=weak)
            if findings[0].passed:
                say("note", findings[0].message)
        warn_of_failed(findings)

        checks = [asdict(each) for each in findings + self._overruled]
        name, bundle = replay.day.isoformat(), self._bundle(replay, checks)
        replay.save(releases.state(name), digests=self._digests, accepted=self._accepted)
        release = Release(name, name, as_of.isoformat(), checks)
        releases.add(bundle, release, settings=learning_settings(days.config, self._name))

    def _catch_up(self, replay: Replay) -> StandIn | None:
        """Moves on to the tables' end, and returns the model as it was at the cutoff."""
        days, stand_in, tuned = self.days, None, replay.schedule.strategy.tuned
        while replay.day < days.end:
            if not stand_in or replay.day <= self._cutoff:
                stand_in = StandIn.of(replay)
            # A model that trains anew on all days need not do so for each one that it catches up on.
            new = replay.advance(learning=not tuned or replay.day + DAY == days.end)
            self._require_usual(
                new.day, (new.day in self._unchecked and check_skill(new)) or check_training(new, replay)
            )
        features = FeatureChecks(days)
        for day in each_day(self.releases.day or (self._cutoff if tuned else days.start), days.end):
            self._require_usual(day, features.of(day))
        return stand_in

    def _require_usual(self, day: date, complaint: str | None) -> None:
        if complaint:
            self._overruled.append(finding := Finding(f"{day} is a usual day", False, complaint))
            if not self.force:
                require([finding], "Correct that day in the source, or list it in daily.skip.")
            self._accepted = max(self._accepted, day.isoformat())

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
    def _unchecked_since(self) -> date:
        """Of a first update. Days that a run's model has learned, or that lie long back, are taken as they are."""
        days, learned = self.days, last_learned(self._published) if self._published else str(date.max)
        if not strategy_of(self._name).tuned:
            return days.start - days.config.lag * DAY
        return min(days.newest_labelled(days.end) - FIRST_CHECKED_DAYS * DAY, date.fromisoformat(learned))

    @cached_property
    def _unchecked(self) -> list[date]:
        """The labelled days that no update has checked as they are now."""
        days, before = self.days, self._state.get("digests")
        if before is not None:
            changed = [
                day for day, digest in self._digests.items() if digest not in (before.get(day), "skipped")
            ]
            return sorted(map(date.fromisoformat, changed))
        since = days.newest_labelled(self.releases.day) if self.releases.day else self._unchecked_since
        return list(map(date.fromisoformat, days.with_rows(since + DAY, days.newest_labelled(days.end))))

    @cached_property
    def _schedule(self) -> LearningSchedule:
        strategy, days = strategy_of(self._name), self.days
        if not strategy.tuned:
            return LearningSchedule.fixed(self._name, days)
        # A later run's winner takes the place of the recipe that the updates have had.
        known = [recipe_of(self._published), Recipe(**self._state["recipe"]) if self._state else None]
        recipe = next((each for each in known if each and strategy.model in (None, each.model)), None)
        if not recipe or recipe.settings is None:  # or there were too few days to tune on
            recipe = tune(days, days.end, recipe.model if recipe else self._untuned_model(), self.train)
        return LearningSchedule(self._name, days, recipe)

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

    def _begin(self) -> Replay:
        """A tuned model begins at the cutoff, since its scores from there on are all that it needs of the past."""
        schedule, days = self._schedule, self.days
        if not schedule.strategy.tuned:
            return Replay(schedule, self.train).begin(days.start)
        return Replay(schedule, self.train).begin(
            self._cutoff if schedule.period(self._cutoff, None) else days.end
        )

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
            if name != str(releases.day) and (newest + DAY).isoformat() < stored[0]:
                break  # this state would have to learn days that have expired
            now = {day: digest for day, digest in days.digests(newest).items() if day >= since}
            if "digests" not in saved or now.items() <= saved["digests"].items():
                return Replay(schedule, self.train).restore(releases.state(name))
        can_begin_anew = tuned or not days.config.daily.retention
        return None if can_begin_anew else Replay(schedule, self.train).restore(releases.state(releases.day))

    def _bundle(self, replay: Replay, checks: list[dict[str, Any]]) -> Contents:
        days, config, schedule = self.days, self.days.config, self._schedule
        recent = days.recent(replay.day, MIN_THRESHOLD_ROWS)
        # Thresholds go by rows that their scorer had not learned: the latest days, and then the forward scores.
        traffic = Traffic.of(
            config, days.tables, replay.model, days.with_rows(replay.learned[1] + DAY, replay.day)
        )
        n_missing = MIN_THRESHOLD_ROWS - len(traffic.margins)
        traffic += replay.forward.latest_traffic(n_missing, with_amounts=bool(config.decisions.costs))
        if len(traffic.margins) < MIN_THRESHOLD_ROWS / 10:
            traffic = Traffic.of(config, days.tables, replay.as_in_training(), recent)
        rules = Rules.fit(config, replay.forward.calibration, replay.forward.rows, traffic)
        lineage = {
            "strategy": schedule.name,
            "start": days.start.isoformat(),
            "day": replay.day.isoformat(),
            "learned": [day.isoformat() for day in replay.learned],
            **({"recipe": asdict(schedule.recipe)} if schedule.strategy.tuned else {}),
            **({"passed_days": self._digests} if config.data.history else {}),
        }
        return make_bundle(
            config,
            days.tables,
            schedule.model_name,
            replay.model,
            rules,
            traffic=traffic,
            profile_on=recent,
            lineage=lineage,
            record=TrackRecord(
                days.with_rows(*replay.learned),
                replay.forward.rows,
                "recent days, each scored before it was learned",
                checks,
            ),
        )
