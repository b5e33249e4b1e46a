"""Builds the tables of a backtest or, with --as-of, adds the new days to those of the daily updates."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.config.schema import Config, Data
from fraud_models.data.checks.finding import Finding, stop_if_wrong, warn_of_failed
from fraud_models.data.checks.heavy_rows import Heaviest
from fraud_models.data.erased import Erased
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import FORMAT
from fraud_models.errors import InputError
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.days import DAY, SELECTION_FILE, midnight
from fraud_models.lifecycle.loading import Load
from fraud_models.progress import Meter, say
from fraud_models.storage.location import Location, to_json
from spark_jobs.census import Census
from spark_jobs.encode import Encoder
from spark_jobs.events import latest_time, to_events
from spark_jobs.fit import Sample
from spark_jobs.keys import repeated_ids, with_keys
from spark_jobs.labels import with_maturity, with_outcomes
from spark_jobs.read import read_source, scratch_folder
from spark_jobs.roles import time_role
from spark_jobs.session import spark_session
from spark_jobs.splits import with_table
from spark_jobs.write import write_tables

_TICK = DAY.resolution


def build_days(spark: SparkSession, load: Load) -> None:
    with scratch_folder(spark, load.stage.folder) as scratch:
        _build(spark, load, scratch)


def _build(spark: SparkSession, load: Load, scratch: Location) -> None:
    meter, config, stage = Meter("Building the daily tables", 3), load.config, load.stage
    facts: dict[str, Any] = (
        stage.manifest if load.since else {"features": config.data.feature_columns(load.inputs.traffic.names)}
    )
    # Only a run's report reads these two, and without them the columns stay the same from day to day.
    data = config.data.model_copy(update={"segment": None, "scores": ()})
    events, first, end = _read_events(spark, load, data, facts["features"], scratch)
    meter.advance()

    if load.since:
        first_findings = None
        files = {name: stage.read(name) for name in (TRANSFORM_FILE, SELECTION_FILE)}
    else:
        files, fitted, first_findings = _fit_on_first_days(events, load, facts["features"], first, end)
        facts |= fitted
    transform = FeatureTransform.from_json(json.loads(files[TRANSFORM_FILE]))
    selection = Selection.from_json(json.loads(files[SELECTION_FILE]))

    events = with_maturity(events, _labels_due(config) <= end).withColumn("split", _day().cast("string"))
    census = Census.take(events, config, all_cg=facts["all_cg"])
    days = sorted({group["split"] for group in census.groups})
    selections = {day: selection.for_period(*census.tallies(day)) for day in days}
    encoder = Encoder(data, facts["features"], transform, selections)
    weighed = encoder.check_numbers(events)
    findings = first_findings(weighed) if first_findings else []
    skipped = {day.isoformat() for day in config.daily.skip}
    findings += census.weight_findings(data, [day for day in days if day not in skipped], weighed)
    stop_if_wrong(findings)  # before any write, so that the stored days stay as they are
    warn_of_failed(findings)
    meter.advance()

    # Stored days that the source no longer holds stay as they are.
    since = (first or date.max).isoformat() if load.since else None
    if not since:
        stage.reopen()
    events = with_table(events, all_cg=census.all_cg)
    versions = write_tables(events, encoder, census, stage.folder, splits=days, since=since)
    counts = census.by_table(days)
    if since:
        counts = {
            t: {d: n for d, n in facts["counts"][t].items() if d < since} | new for t, new in counts.items()
        }
    facts |= {"format": FORMAT, "settings": load.settings, "sources": load.inputs.versions}
    facts |= {"versions": versions, "counts": counts, "end": end.isoformat(), "named_by": data.naming}
    if since:
        stage.amend(**facts)
    else:
        stage.commit(files, **facts)
    meter.advance()


def _day() -> Column:
    return F.to_date("_time")


def _labels_due(config: Config) -> Column:
    """The first day on which all the labels of a row's day are known."""
    return F.date_add(_day(), config.lag)


def _read_events(
    spark: SparkSession, load: Load, data: Data, features: list[str], scratch: Location
) -> tuple[DataFrame, date | None, date]:
    """Events with the labels known when their day was due, their first day, and the day that they lead up to."""
    config = load.config
    if load.as_of:
        data = data.model_copy(update={"as_of": midnight(load.as_of) - _TICK})
    traffic = read_source(spark, load.inputs.traffic, scratch / "traffic.parquet")
    events = to_events(
        traffic, data, features, Erased.open(config.workdir), midnight(load.since) if load.since else None
    )
    repeated_ids(events, data)
    first = events.agg(F.min(_day())).collect()[0][0]
    if load.as_of:
        # A source that ends early may only be late. Its labels are then no older than its last row says.
        time = time_role(traffic, "data.time", str(data.time), data.time_format).value
        last = traffic.agg(F.max(F.to_date(time))).collect()[0][0] or date.min
        end = min(load.as_of - DAY, last) + DAY
    else:
        end = data.as_of.date() if data.as_of else latest_time(events).date() + DAY
        events = events.where(_day() < end)
    if load.inputs.outcomes:
        outcomes = read_source(spark, load.inputs.outcomes, scratch / "outcomes.parquet")
        known_by = _labels_due(config).cast("timestamp") - F.lit(_TICK)
        events = with_outcomes(events, outcomes, data, midnight(end) - _TICK, known_by)
    return with_keys(events, data).withColumn("id", F.col("id").cast("string")), first, end


def _fit_on_first_days(
    events: DataFrame, load: Load, features: list[str], first: date | None, end: date
) -> tuple[dict[str, bytes], dict[str, Any], Callable[[list[Heaviest]], list[Finding]]]:
    """The transform and the selection model know only what had arrived by the first scored day."""
    config = load.config
    start = config.daily.start or (first or end) + (config.daily.window + config.lag - 1) * DAY
    if start > end:
        raise InputError(
            f"The first model would be for {start}, but the data only leads up to {end}. "
            "Give more days, or shorten daily.window or move daily.start."
        )
    known = with_maturity(events.where(_day() < start), _labels_due(config) <= start).withColumn(
        "split", F.lit("train")
    )
    census = Census.take(known, config)
    census.refuse_frauds_alone(config.data)
    if not (census.count(label=0) and census.count(label=1)):
        raise InputError(
            f"By {start}, no fraud or no genuine row has its label. Set a later daily.start, and check "
            "data.label_delay: a label counts only if it is known when that delay has passed."
        )
    census.refuse_empty_cg(config)
    known = with_table(known, all_cg=census.all_cg)
    sample = Sample.draw(known, census, config.data, features, typed=load.inputs.traffic.format != "csv")
    selection = sample.selection(census, config)

    def findings(weighed: list[Heaviest]) -> list[Finding]:
        last = (start - config.lag * DAY).isoformat()
        of_first_days = [replace(part, split="train") for part in weighed if part.split <= last]
        return sample.findings(config) + census.findings(config.data, ["train"], of_first_days)

    fair = {"table": "cg"} if census.count(table="cg", label=1) and census.count(table="cg", label=0) else {}
    n_frauds, n_genuine = (census.count(label=label, **fair) for label in (1, 0))
    return (
        {
            TRANSFORM_FILE: to_json(sample.transform.to_json()),
            SELECTION_FILE: to_json(asdict(selection)),
        },
        {
            "start": start.isoformat(),
            "all_cg": census.all_cg,
            "first_counts": census.by_table(["train"]),
            "selection": {"method": selection.method, "cg_rate": selection.cg_rate},
            "fraud_rate": n_frauds / (n_frauds + n_genuine),
            "missing": sample.missing_shares(),
        },
        findings,
    )


def main(config: Config, as_of: date | None) -> None:
    load = Load.of(config, Inputs.open(config), as_of)
    if load.is_done:
        say("note", "The daily tables are up to date.")
        return
    load.check_columns()
    with spark_session(config.resources, [Location(config.workdir), *load.inputs.locations]) as spark:
        build_days(spark, load)


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--as-of", type=date.fromisoformat, help="the day that the next update is for")
    run_job(parser, lambda config, arguments: main(config, arguments.as_of))
