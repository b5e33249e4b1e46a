"""One strategy, moved on a day at a time. The model for a day knows only what had arrived before it began."""

import time
from dataclasses import dataclass
from datetime import date

import numpy as np

from fraud_models.config.strategies import STRATEGIES
from fraud_models.data.batch import Batch
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import DAY, Days
from fraud_models.lifecycle.evidence import Evidence
from fraud_models.lifecycle.learner import make_learner
from fraud_models.lifecycle.transfer import Transfer
from fraud_models.storage.stage import Stage

_TRANSFER_ROWS = 50_000


@dataclass(frozen=True)
class Lesson:
    """A newly labelled day, as the model saw it before it learned from it."""

    day: date
    rows: Batch
    margins: np.ndarray
    before: Evidence


class Replay:
    day: date  # the day that the model is for
    learned: tuple[date, date]  # the first and the last day that it has learned from

    def __init__(self, name: str, days: Days) -> None:
        self.name, self.strategy, self.days = name, STRATEGIES[name], days
        self.learner = make_learner(self.strategy, days)
        self.transfer, self.evidence = Transfer.identity(days.tables.transform), Evidence({})
        self.seconds = 0.0  # of processor time spent on learning, since this object was made

    @staticmethod
    def begin(name: str, days: Days) -> "Replay":
        """With the model for the first scored day."""
        replay = Replay(name, days)
        replay.day = days.start
        if not replay._train_anew():
            raise InputError(
                f"{name} finds no fraud, or no genuine row, to learn from by {days.start}. "
                "Set a later daily.start, or a longer daily.window."
            )
        replay._follow_traffic()
        return replay

    def advance(self) -> Lesson | None:
        """To the next day. If the newly labelled day lacks frauds or genuine rows, nothing is learned."""
        self.day += DAY
        newest, lesson = self.days.newest_labelled(self.day), None
        if rows := self.days.labelled(newest, newest):
            rows = self._transfer_of(newest)(rows)
            lesson = Lesson(newest, rows, self.learner.margins(rows), self.evidence)
            self.evidence += Evidence.of(newest, rows, lesson.margins)
            if _has_both_classes(rows) and (newest - self.learned[1]).days >= self.strategy.days_between_fits:
                if self.strategy.learning == "incremental":
                    self._learn(rows, self.learned[0], lesson.margins)
                elif self.strategy.learning != "never":
                    self._train_anew()
        self._follow_traffic()
        return lesson

    def score(self, rows: Batch) -> np.ndarray:
        """Probabilities of fraud, for rows of the tables."""
        return self.evidence.calibration(self.learner.margins(self.transfer(rows)))

    def save(self, stage: Stage) -> None:
        stage.commit(
            self.learner.save(),
            day=self.day.isoformat(),
            learned=[day.isoformat() for day in self.learned],
            transfer=self.transfer.scores if self.strategy.transfer else None,
            evidence=self.evidence.days,
        )

    @staticmethod
    def restore(name: str, days: Days, stage: Stage) -> "Replay":
        replay, saved = Replay(name, days), stage.manifest
        replay.learner.restore({file: stage.read(file) for file in saved["files"]})
        replay.day, first, last = map(date.fromisoformat, [saved["day"], *saved["learned"]])
        replay.learned, replay.evidence = (first, last), Evidence(saved["evidence"])
        if saved["transfer"]:
            replay.transfer = Transfer(days.tables.transform, saved["transfer"])
        return replay

    def _train_anew(self) -> bool:
        last = self.days.newest_labelled(self.day)
        window = self.days.config.daily.window
        first = last - (window - 1) * DAY if self.strategy.learning == "window" else date.min
        rows = self.days.labelled(first, last)
        if not rows or not _has_both_classes(rows):
            return False
        self._learn(rows, date.fromisoformat(self.days.with_rows(first, last)[0]))
        return True

    def _learn(self, rows: Batch, first: date, margins: np.ndarray | None = None) -> None:
        seed = np.random.default_rng([self.days.config.seed, self.day.toordinal()]).integers(2**31)
        started = time.process_time()
        self.learner.learn(rows, int(seed), margins)
        self.seconds += time.process_time() - started
        self.learned = first, self.days.newest_labelled(self.day)

    def _follow_traffic(self) -> None:
        """A day is scored with the mapping of the day before. Its own would look ahead, and hide an attack."""
        self.transfer = self._transfer_of(self.day - DAY)

    def _transfer_of(self, day: date) -> Transfer:
        if not self.strategy.transfer:
            return self.transfer
        started, traffic = time.process_time(), self.days.traffic(day, day, _TRANSFER_ROWS)
        transfer = self.transfer.refitted(traffic) if traffic else self.transfer
        self.seconds += time.process_time() - started
        return transfer


def _has_both_classes(rows: Batch) -> bool:
    return 0 < rows.label.sum() < len(rows)
