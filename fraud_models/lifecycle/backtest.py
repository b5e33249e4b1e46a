"""Replays each strategy over the whole period, and measures each day."""

import io
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fraud_models.config.models import MODELS
from fraud_models.config.strategies import STRATEGIES, strategy_of
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import scan, to_batch
from fraud_models.errors import InputError
from fraud_models.evaluation.metrics.daily import CardSearch, precision_at_k
from fraud_models.evaluation.metrics.ranking import average_precision, calibrated_average_precision
from fraud_models.learners.work import Work
from fraud_models.lifecycle.days import DAY, Days, each_day
from fraud_models.lifecycle.learning_schedule import LearningSchedule, tune, tuning_plan
from fraud_models.lifecycle.plan import Plan, Train, train_here
from fraud_models.lifecycle.replay import Replay
from fraud_models.storage.code import module_version
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage, fingerprint

SCORES_FILE = "scores.parquet"
K = 100
METRICS = ("ap", "calibrated_ap", "precision_at_100", "card_precision_at_100")
_FITS = "fits"  # the stage folder of the daily models, which go once every strategy is measured


def strategy_stage(days: Days, name: str) -> Stage:
    config, strategy = days.config, strategy_of(name)
    keys = {"network", "members", "skip", *(["retention"] if strategy.tuned else [])}
    tuning = {"models", "blend", "seeds", "search", "finetune"} if strategy.tuned else set()
    settings = config.model_dump(mode="json", include={"pretrain", "networks", "monotone", *tuning})
    learners = [MODELS[strategy.model]] if strategy.model and not strategy.tuned else MODELS.values()
    code = [
        module_version(module) for module in (__name__, *(m.learner.rpartition(".")[0] for m in learners))
    ]
    digest = fingerprint(
        days.tables.fingerprint, config.daily.model_dump(mode="json", include=keys), settings, code
    )
    return days.tables.work_stage(f"{name}-{digest}")


def pending_strategies(days: Days) -> list[str]:
    return [
        name for name in days.config.daily.strategies or STRATEGIES if not strategy_stage(days, name).done
    ]


def scored_days(days: Days) -> int:
    """How many days, from the first, have their labels by the end."""
    n_days = (days.newest_labelled(days.end) - days.start).days + 1
    if n_days < 1:
        raise InputError(
            f"The backtest would begin on {days.start}, but the last day with labels is "
            f"{days.newest_labelled(days.end)}. Give more days, or shorten daily.window or move daily.start."
        )
    return n_days


def scaled_k(days: Days) -> int:
    """The top 100 of traffic are the top 5 of a 5% Control Group."""
    rows = evaluation_rows(days.tables, "")
    return (
        max(round(K * days.tables.manifest["selection"]["cg_rate"]), 1)
        if rows.name == "cg" and not rows.weighted
        else K
    )


def backtest(days: Days, train: Train, replay_all: Callable[[list[LearningSchedule]], None]) -> None:
    """First `train` gets the fits that wait for no other, which may use a whole cluster.

    Then `replay_all` must `replay` each strategy, which does the rest of its fits on one core.
    """
    scored_days(days)
    fits = days.tables.work_stage(_FITS).folder
    schedules = [_schedule(name, _working_in(days, fits), train) for name in pending_strategies(days)]
    for schedule in schedules:
        _train_ahead(schedule, train)
    replay_all(schedules)
    fits.delete()


def _working_in(days: Days, folder: Location | None) -> Days:
    return replace(days, tables=replace(days.tables, stages=folder))


def _schedule(name: str, days: Days, train: Train) -> LearningSchedule:
    """A tuned model is chosen and tuned on the days before the first that is scored."""
    if not (strategy := strategy_of(name)).tuned:
        return LearningSchedule.fixed(name, days)
    return LearningSchedule(name, days, tune(days, days.start, strategy.model, train))


def _train_ahead(schedule: LearningSchedule, train: Train) -> None:
    """The first fit and, for a tuned model, those of all days: each trains anew."""
    days, learned, periods = schedule.days, None, {}
    for day in each_day(days.start, days.start + (scored_days(days) if schedule.strategy.tuned else 1) * DAY):
        if period := schedule.period(day, learned):
            periods[day], learned = period, days.newest_labelled(day)
    for _, together in groupby(periods, days.transform_file):
        first, *later = together
        tables = days.tables.seen_through(schedule.transform(first))
        train(Plan(days.config, tables, [schedule.fit(tables, day, periods[day]) for day in (first, *later)]))


def replay(schedule: LearningSchedule, on_day: Callable[[], None] = lambda: None) -> None:
    """Commits the strategy's figures for each day, and its scores."""
    days, name, strategy = schedule.days, schedule.name, schedule.strategy
    replay, judge = Replay(schedule, train_here, threads=1).begin(days.start), _Judge(days)
    if not strategy.tuned:  # another strategy may be at the very same fit
        replay.days = _working_in(days, days.tables.work_stage(name).folder)
    elif plan := tuning_plan(days, days.start, strategy.model):
        replay.seconds += sum(work.seconds(plan.tables) for work in plan.work(Work))
    first_seconds, figures, scores = replay.seconds, [], []
    for day in each_day(days.start, days.start + scored_days(days) * DAY):
        if day > replay.day:
            replay.advance()
        tables = replay.tables
        scored = [
            stored.select(["id", "label", "weight", "_entity"]).append_column(
                "score", pa.array(replay.score(to_batch(tables, stored)))
            )
            for stored in scan(
                tables, evaluation_rows(tables, day.isoformat()), ["id", "_entity", *tables.columns]
            )
        ]
        figures.append({"date": day.isoformat(), **judge(scored)})
        scores += [
            part.select(["id", "score"]).append_column("date", pa.repeat(day, len(part))) for part in scored
        ]
        on_day()
    if not any(day["ap"] is not None for day in figures):
        raise InputError(
            f"No day from {days.start} on has both a fraud and a genuine row to measure on. Move daily.start."
        )
    pq.write_table(pa.Table.from_batches(scores), file := io.BytesIO())
    strategy_stage(_working_in(days, None), name).commit(
        {SCORES_FILE: file.getvalue()},
        days=figures,
        model=schedule.recipe.model,
        seconds=replay.seconds,
        first_fit_seconds=first_seconds,
    )


class _Judge:
    """A day's figures. Those that its rows do not define are None."""

    def __init__(self, days: Days) -> None:
        self._k, self._reference_rate = scaled_k(days), days.tables.manifest["fraud_rate"]
        by_card = days.config.data.entity and not evaluation_rows(days.tables, "").weighted
        self._cards = CardSearch(self._k) if by_card else None

    def __call__(self, scored: list[pa.RecordBatch]) -> dict[str, Any]:
        figures: dict[str, Any] = {"rows": 0, "frauds": 0} | dict.fromkeys(METRICS)
        if not scored:
            return figures
        table = pa.Table.from_batches(scored)
        label, score, weight, card = (
            table[name].to_numpy() for name in ("label", "score", "weight", "_entity")
        )
        figures |= {"rows": len(label), "frauds": int(np.sum(label))}
        figures["precision_at_100"] = precision_at_k(label, score, self._k, weight)
        if self._cards:
            figures["card_precision_at_100"] = self._cards.investigate(card, label, score)
        if 0 < figures["frauds"] < len(label):
            figures["ap"] = average_precision(label, score, weight)
            figures["calibrated_ap"] = calibrated_average_precision(
                label, score, self._reference_rate, weight
            )
        return figures
