"""One strategy, moved on a day at a time. The model for a day knows only what had arrived before it began.

A backtest is a loop over such steps, and an update takes the steps since the last one.
"""

from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import TRANSFORM_FILE
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.sample import sample_labelled, traffic_batch
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.learners.work import Work
from fraud_models.lifecycle.days import DAY, Dates
from fraud_models.lifecycle.forward_scores import ForwardScores
from fraud_models.lifecycle.learning_schedule import LearningSchedule
from fraud_models.lifecycle.packaging import MIN_THRESHOLD_ROWS, Traffic
from fraud_models.lifecycle.plan import Plan, Train
from fraud_models.lifecycle.trained import Scored, Trained
from fraud_models.lifecycle.transfer import Transfer
from fraud_models.storage.location import to_json
from fraud_models.storage.stage import Stage

_TRANSFER_ROWS = 50_000


@dataclass(frozen=True)
class NewDay:
    """A day whose labels have just arrived, as the model scored it before it learned from it."""

    day: date
    scored: Scored | None  # None if no row has a label
    before: ForwardScores


class Replay:
    day: date  # the day that the model is for
    learned: tuple[date, date]  # the first and the last day that it has learned from
    model: Trained
    stage: Stage  # with the model's files, and any state to train on from

    def __init__(self, schedule: LearningSchedule, train: Train, threads: int | None = None) -> None:
        self.schedule, self.days, self.train = schedule, schedule.days, train
        self._threads = threads or self.days.config.resources.cpus
        self.transfer, self.forward = Transfer.identity(self.days.first_transform), ForwardScores({})
        self.seconds = 0.0  # of processor time spent on learning, since this object was made

    def begin(self, day: date) -> "Replay":
        if not (period := self.schedule.period(day, None)):
            raise InputError(
                f"{self.schedule.name} finds no fraud, or no genuine row, to learn from by {day}. "
                "Set a later daily.start, or a longer daily.window."
            )
        self.day = day
        self._learn(period, None)
        self._follow_traffic(day - DAY)
        return self

    def advance(self, *, learning: bool = True) -> NewDay:
        """To the next day. Without `learning`, the newly labelled day is only scored."""
        self.day += DAY
        newest = self.days.newest_labelled(self.day)
        self._follow_traffic(newest)
        new = NewDay(newest, self.on(newest), self.forward)
        if new.scored:
            config, tables = self.days.config, self.days.tables
            traffic = Traffic.of(config, tables, self.model, newest.isoformat(), MIN_THRESHOLD_ROWS)
            self.forward = self.forward.with_day(newest, new.scored, traffic)
        if learning and (period := self.schedule.period(self.day, self.learned[1])):
            carries_over = self.schedule.strategy.tuned and self.forward.margins
            earlier, last_learned = self.as_in_training() if carries_over else None, self.learned[1]
            self._learn(period, self.stage)
            if earlier:
                self._carry_traffic_over(earlier, last_learned)
        # A day is scored with the mapping of the day before. Its own would look ahead, and hide an attack.
        self._follow_traffic(self.day - DAY)
        return new

    @property
    def tables(self) -> Tables:
        """As the model sees them."""
        return self.days.tables.seen_through(self.model.transform)

    def as_in_training(self) -> Trained:
        """The model for scoring rows that it may have learned."""
        return Trained.of_stage(self.stage, self.model.transform, self._threads, by_fold=True)

    def on(self, day: date) -> Scored | None:
        """The model's scores on a day's labelled rows."""
        rows = Rows("labelled", self.days.with_rows(day, day), weighted=True)
        batch = sample_labelled(self.tables, rows, self.days.config.seed)
        return Scored(self.model.margins(batch), batch.label, batch.weight) if batch else None

    def score(self, rows: Batch) -> np.ndarray:
        """Probabilities of fraud, for rows of `tables`."""
        return self.forward.calibration(self.model.margins(rows))

    def save(self, stage: Stage, **facts: Any) -> None:
        stage.commit(
            self.stage.read_all() | {TRANSFORM_FILE: to_json(self.model.transform.to_json())},
            members=self.stage.manifest["members"],
            day=self.day.isoformat(),
            learned=[day.isoformat() for day in self.learned],
            transfer=self.transfer.scores if self.schedule.strategy.transfer else None,
            evidence=self.forward.days,
            margins=self.forward.margins,
            amounts=self.forward.amounts,
            recipe=asdict(self.schedule.recipe),
            **facts,
        )

    def restore(self, stage: Stage) -> "Replay":
        saved = stage.manifest
        self.day, first, last = map(date.fromisoformat, [saved["day"], *saved["learned"]])
        self.learned = first, last
        self.forward = ForwardScores(saved["evidence"], saved.get("margins", []), saved.get("amounts", []))
        if saved["transfer"]:
            self.transfer = Transfer(self.days.first_transform, saved["transfer"])
        transform = self.transfer.transform
        if "members" in saved:
            self.stage, transform = stage, Tables(stage, saved).read_transform(TRANSFORM_FILE)
        else:
            self.stage = self._from_format_1(stage)
        self.model = Trained.of_stage(self.stage, transform, self._threads)
        return self

    def _from_format_1(self, state: Stage) -> Stage:
        """Such a state holds LightGBM's file, or a network that is exported by training on from it with no rows."""
        tables, (file,) = self.days.tables.seen_through(self.transfer.transform), state.manifest["files"]
        if file.endswith(".txt"):
            (stage := tables.work_stage("state")).commit(state.read_all(), members=[{"file": file}])
            return stage
        recipe = self.schedule.recipe
        trains_on = replace(
            self.schedule, recipe=replace(recipe, settings=(recipe.settings or {}) | {"trains_on": True})
        )
        fit = trains_on.fit(tables, self.day, (), state.folder.uri)
        self.train(Plan(self.days.config, tables, [fit]))
        return fit.work.stage(tables)

    def _learn(self, period: Dates, earlier: Stage | None) -> None:
        strategy, config = self.schedule.strategy, self.days.config
        transform = self.transfer.transform if strategy.transfer else self.schedule.transform(self.day)
        tables = self.days.tables.seen_through(transform)
        fit = self.schedule.fit(tables, self.day, period, earlier.folder.uri if earlier else None)
        self.train(plan := Plan(config, tables, [fit]))
        self.stage = fit.work.stage(tables)
        self.model = Trained.of_stage(self.stage, transform, self._threads)
        self.seconds += sum(work.seconds(tables) for work in plan.work(Work))
        trained_on = earlier and strategy.learning == "incremental"
        first = self.learned[0] if trained_on else date.fromisoformat(period[0])
        self.learned = first, self.days.newest_labelled(self.day)

    def _carry_traffic_over(self, earlier: Trained, last_learned: date) -> None:
        """Both models score the same rows, the latest that both have learned."""
        days, first = self.days, self.learned[0]
        shared, now = (days.with_rows(first, last) for last in (last_learned, self.learned[1]))
        if period := tuple(
            day for day in days.recent(last_learned + DAY, MIN_THRESHOLD_ROWS) if day in shared
        ):
            old, new = (
                Traffic.of(days.config, days.tables, model, period, MIN_THRESHOLD_ROWS)
                for model in (earlier, self.as_in_training())
            )
            new_share = 1 - count(days.tables, Rows("all", shared)) / count(days.tables, Rows("all", now))
            self.forward = self.forward.for_new_model(learned=old, newly_learned=new, new_share=new_share)

    def _follow_traffic(self, day: date) -> None:
        """Under the transfer step, the model sees rows with the mapping of this day's traffic."""
        if self.schedule.strategy.transfer:
            first = self.days.tables.seen_through(self.transfer.first)
            if traffic := traffic_batch(first, self.days.with_rows(day, day), _TRANSFER_ROWS):
                self.transfer = self.transfer.refitted(traffic)
                self.model = replace(self.model, transform=self.transfer.transform)
