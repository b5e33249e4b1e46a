"""Replays one strategy over the whole period, and measures each day."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fraud_models.config.strategies import STRATEGIES
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import scan, to_batch
from fraud_models.errors import InputError
from fraud_models.evaluation.metrics.daily import CardSearch, precision_at_k
from fraud_models.evaluation.metrics.ranking import average_precision, calibrated_average_precision
from fraud_models.lifecycle.days import DAY, Days, each_day
from fraud_models.lifecycle.replay import Replay
from fraud_models.storage.stage import Stage, fingerprint

SCORES_FILE = "scores.parquet"
K = 100
METRICS = ("ap", "calibrated_ap", "precision_at_100", "card_precision_at_100")


def strategy_stage(days: Days, name: str) -> Stage:
    daily = days.config.daily
    settings = fingerprint(
        days.tables.fingerprint, daily.model_dump(mode="json", include={"network", "members", "skip"})
    )
    return days.tables.work_stage(f"{name}-{settings}")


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


def backtest(days: Days, name: str, on_day: Callable[[], None] = lambda: None) -> None:
    """Commits the strategy's figures for each day, and its scores."""
    replay, judge = Replay.begin(name, days), _Judge(days)
    first_seconds, figures, scores = replay.seconds, [], []
    for day in each_day(days.start, days.start + scored_days(days) * DAY):
        if day > replay.day:
            replay.advance()
        scored = [
            stored.select(["id", "label", "weight", "_entity"]).append_column(
                "score", pa.array(replay.score(to_batch(days.tables, stored)))
            )
            for stored in scan(
                days.tables,
                evaluation_rows(days.tables, day.isoformat()),
                ["id", "_entity", *days.tables.transform.columns],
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
    strategy_stage(days, name).commit(
        {SCORES_FILE: file.getvalue()}, days=figures, seconds=replay.seconds, first_fit_seconds=first_seconds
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
