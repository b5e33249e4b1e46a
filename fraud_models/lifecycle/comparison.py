"""An update's side of the gate: its recipe against the published model's, on days that neither had learned."""

from dataclasses import dataclass
from datetime import date

from fraud_models.bundle.manifest import Contents
from fraud_models.config.models import MODELS
from fraud_models.config.strategies import DEFAULT_STRATEGY, STRATEGIES
from fraud_models.data.checks.finding import Finding
from fraud_models.data.tables.rows import Rows, count
from fraud_models.lifecycle.choice import Recipe
from fraud_models.lifecycle.days import DAY
from fraud_models.lifecycle.gate import not_worse
from fraud_models.lifecycle.learning_schedule import LearningSchedule
from fraud_models.lifecycle.plan import Train
from fraud_models.lifecycle.releases import Releases
from fraud_models.lifecycle.replay import Replay
from fraud_models.lifecycle.trained import Trained

_NOT_WORSE = "The new model's recipe is no worse than the published one's"


@dataclass(frozen=True)
class StandIn:
    """The new model has learned every labelled day, so an earlier model of its recipe is scored in its place."""

    model: Trained
    last: date  # the newest day that it could have learned

    @staticmethod
    def of(replay: Replay) -> "StandIn":
        # A tuned model is not trained for each day that it catches up on.
        tuned = replay.schedule.strategy.tuned
        return StandIn(replay.model, replay.learned[1] if tuned else replay.days.newest_labelled(replay.day))


@dataclass(frozen=True)
class Comparison:
    schedule: LearningSchedule
    releases: Releases
    published: Contents
    train: Train

    def of_recipes(self, stand_in: StandIn | None, cutoff: date) -> Finding:
        """On the days that have been labelled since the stand-in was made, but none from before `cutoff`."""
        days, schedule, scored = self.schedule.days, self.schedule, []
        if not stand_in and cutoff < days.end:
            stand_in = self._fit(schedule, cutoff)
        first = (
            max(stand_in.last, days.newest_labelled(cutoff) if cutoff < days.end else date.min)
            if stand_in
            else days.end
        )
        period = days.with_rows(first + DAY, days.newest_labelled(days.end))
        if stand_in and period and (rival := self._rival(stand_in)):
            scored = [model.on(days.tables, period) for model in (stand_in.model, rival)]
        if not (scored and scored[0] and scored[1]):
            return Finding(
                _NOT_WORSE, True, "There are too few labelled days to compare with the published model."
            )
        where = f"On {period[0]}{f' to {period[-1]}' * (len(period) > 1)}, which neither recipe had learned"
        ours, theirs = f"new ({schedule.model_name})", f"published ({self.published.manifest['name']})"
        return not_worse(_NOT_WORSE, where, (ours, scored[0]), (theirs, scored[1]))

    def of_inputs(self, model: Trained) -> Finding:
        """What a run's model learned from and these tables lack would be missing on both sides of `of_recipes`."""
        check, days, lineage = (
            "The new model has the published one's rows and columns",
            self.schedule.days,
            self._lineage,
        )
        if "day" in lineage:
            return Finding(check, True, "Both come from the same tables.")
        unknown = set(Trained.of_bundle(self.published).transform.names) - set(model.transform.names)
        unknown -= self.published.derivation.names  # the new model derives its own
        if lacking := sorted(days.config.data.feature_columns(list(unknown))):
            return Finding(
                check, False, f"The published model uses the column {lacking[0]!r}, and the new one does not."
            )
        stored = days.with_rows(date.min, days.end)
        n_rows, since = count(days.tables, Rows("all", stored)), (lineage.get("since") or stored[0])[:10]
        if since < stored[0] and 2 * n_rows < lineage["n_rows"] and not days.config.daily.retention:
            return Finding(
                check,
                False,
                f"The published model had {lineage['n_rows']:,} rows from {since} on, and the source has only "
                f"{n_rows:,} from {stored[0]} on. The first update needs the earlier days too.",
            )
        return Finding(check, True, "It lacks neither.")

    @property
    def _lineage(self) -> dict:
        return self.published.manifest["lineage"]

    def _rival(self, stand_in: StandIn) -> Trained | None:
        """The published recipe, up to the same day as the stand-in: a release if there is one, or else a new fit."""
        days, releases, name = self.schedule.days, self.releases, self.published.manifest["name"]
        updates = [each.name for each in releases.stack if each.is_update and "day" in self._lineage]
        earlier = [day for day in updates if days.newest_labelled(date.fromisoformat(day)) <= stand_in.last]
        for bundle in [self.published, *(Contents.read(releases.bundle_folder(day)) for day in earlier[-1:])]:
            if last_learned(bundle) <= stand_in.last.isoformat() and recipe_of(bundle) == recipe_of(
                self.published
            ):
                return Trained.of_bundle(bundle, days.config.resources.cpus)
        if name in STRATEGIES:
            theirs = LearningSchedule.fixed(name, days)
        elif name in MODELS:
            theirs = LearningSchedule(DEFAULT_STRATEGY, days, recipe_of(self.published) or Recipe(name, None))
        else:
            return None
        # A bundle of release 0.3.0 does not hold its settings, so the same model has been tuned again.
        if name == self.schedule.model_name and theirs.recipe.settings in (
            None,
            self.schedule.recipe.settings,
        ):
            return stand_in.model
        fitted = self._fit(theirs, days.first_to_know(stand_in.last))
        return fitted.model if fitted else None

    def _fit(self, schedule: LearningSchedule, day: date) -> StandIn | None:
        return StandIn.of(Replay(schedule, self.train).begin(day)) if schedule.period(day, None) else None


def recipe_of(bundle: Contents | None) -> Recipe | None:
    saved = bundle and bundle.manifest["lineage"].get("recipe")
    return Recipe(**saved) if saved else None


def last_learned(bundle: Contents) -> str:
    """A day, as text. A bundle that does not say may have learned them all."""
    return (bundle.learned_until or str(date.max))[:10]
