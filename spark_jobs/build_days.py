"""Builds the tables of a backtest or, with --as-of, brings those of the daily updates up to date."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.config.schema import Config
from fraud_models.data.checks.finding import Finding, stop_if_wrong, warn_of_failed
from fraud_models.data.checks.heavy_rows import Heaviest
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.features.clock import read_time
from fraud_models.data.features.fit import notation_of, with_numbers
from fraud_models.data.features.growth import grown
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.history.settings import OUTCOMES, History
from fraud_models.data.history.span import Span
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import TABLES, Tables
from fraud_models.errors import InputError
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.days import DAY, each_day, midnight
from fraud_models.lifecycle.loading import Load
from fraud_models.progress import Meter, say
from fraud_models.storage.location import Location, to_json
from fraud_models.storage.stage import checksum
from spark_jobs.builder import Builder, Replacement, selection_facts, tallies_files
from spark_jobs.census import Census
from spark_jobs.derive import Deriver, draw_ledger
from spark_jobs.events import latest_time
from spark_jobs.fit import Sample, draw_sample, hashable_columns
from spark_jobs.keys import repeated_ids
from spark_jobs.labels import with_maturity
from spark_jobs.read import cells_in
from spark_jobs.roles import time_role
from spark_jobs.session import spark_session
from spark_jobs.splits import with_table
from spark_jobs.stored_days import StoredDays
from spark_jobs.write import is_among

SELECTION_FILE = "selection.json"
GROWTH_DAYS = 30  # new categories and columns are looked for in so many of the latest days
_DAYS_BETWEEN_GROWTH = 7  # in a backtest
_TICK = DAY.resolution


def build_days(spark: SparkSession, load: Load) -> None:
    # Only a run's report reads these two, and without them the columns stay the same from day to day.
    data = load.config.data.model_copy(update={"segment": None, "scores": ()})
    if load.as_of:
        data = data.model_copy(update={"as_of": midnight(load.as_of) - _TICK})
    with Builder.reading(spark, load.config, load.inputs, load.stage, data, load.features) as builder:
        _build(builder, load)


def _build(builder: Builder, load: Load) -> None:
    meter, config, stage = Meter("Building the daily tables", 3), load.config, load.stage
    events, end = _read_events(builder, load)
    meter.advance()

    # For the days' digests. It is taken before history hashes the keys, which a first update does sooner than others.
    content = hashable_columns(events) + [OUTCOMES] * bool(config.data.history)
    events = events.withColumn("_content", F.xxhash64(*(column for column in content if column != "label")))
    derivation = Tables(stage, stage.manifest).derivation if load.state_day else Derivation()
    history = History.of(
        builder.data, config.workdir, derivation.history.salt if derivation.history else None
    )
    first_days = None
    if not load.state_day:
        events = builder.with_history(events, history)
        first_days = _FirstDays.fit(builder, load, events, end, history)
        derivation = first_days.sample.deriver.derivation
    elif load.derived and load.derived.suits(history, builder.features):
        derivation = derivation.joined(load.derived)
    facts = first_days.facts if first_days else stage.manifest
    files = (
        first_days.files
        if first_days
        else {name: stage.read(name) for name in (TRANSFORM_FILE, SELECTION_FILE)}
    )
    first = FeatureTransform.from_json(json.loads(files[TRANSFORM_FILE]))
    before = first if first_days else Tables(stage, facts).stored_transform

    events = with_maturity(events, _labels_due(config) <= end).withColumn("split", _day().cast("string"))
    census = Census.take(events, config, facts["all_cg"], ["_content", "label", "_mature"])
    stored = None if first_days else StoredDays(builder, load, census)
    events, deriver = _derive(
        builder, load, events, census, stored, replace(derivation, history=history), end
    )
    if load.as_of:
        growth_days = [end] * (load.tuned and not first_days)
    else:
        growth_days = list(each_day(date.fromisoformat(facts["start"]), end))[
            _DAYS_BETWEEN_GROWTH::_DAYS_BETWEEN_GROWTH
        ]
    adopted = [name for name in load.wanted if name in derivation.names and name not in before.names]
    transforms, findings = _grow(builder, events, census, before, deriver, growth_days, adopted)
    transform = [before, *transforms.values()][-1]

    # Recent rows are encoded again, so that those which brought a new category get its code. All get a new feature.
    again_since = date.min if set(adopted) & set(transform.names) else end - GROWTH_DAYS * DAY
    days = stored.to_write(again_since.isoformat() if transforms else None) if stored else census.splits
    selection = Selection.from_json(json.loads(files[SELECTION_FILE]))
    encoder = builder.encoder(
        transform, selection, census, deriver, {}, first if transform != first else None
    )
    weighed = encoder.check_numbers(events.where(is_among(days)))
    findings += first_days.findings(weighed) if first_days else []
    skipped = {day.isoformat() for day in config.daily.skip}
    findings += census.weight_findings(builder.data, [day for day in days if day not in skipped], weighed)
    stop_if_wrong(findings)  # before any write, so that the stored days stay as they are
    warn_of_failed(findings)
    for name in (name for name in transform.names if name not in {*before.names, *derivation.names}):
        say("note", f"Column {name!r} has values now, and is a feature from here on.")
    meter.advance()

    named = {
        day: f"transform-{checksum(to_json(each.to_json()))[:16]}.json" for day, each in transforms.items()
    }
    added = {named[day]: to_json(each.to_json()) for day, each in transforms.items()}
    tallies = tallies_files(deriver)
    left_out = {name: why for name, why in facts.get("left_out", {}).items() if name not in transform.names}
    growth = {
        "transforms": named or facts.get("transforms", {}),
        "left_out": left_out,
        "features": builder.features,
        "derived": deriver.derivation.to_json(),
    }
    if stored:
        replacements = stored.begin(added, growth)
    else:
        replacements = dict.fromkeys(TABLES, Replacement(None))
        stage.reopen()
    written = builder.write(stage, events, census, encoder, days, replacements)
    counts, digests = census.by_table(days), {day: census.digest(day) for day in days}
    written |= {"settings": load.settings, "end": end.isoformat(), **growth}
    if stored:
        stored.commit(counts, digests, written, tallies)
    else:
        stage.commit(files | added | tallies, **facts | written, counts=counts, digests=digests)
        for note in derivation.notes(transform.names):
            say("note", note)
    meter.advance()


def _derive(
    builder: Builder,
    load: Load,
    events: DataFrame,
    census: Census,
    stored: StoredDays | None,
    derivation: Derivation,
    end: date,
) -> tuple[DataFrame, Deriver]:
    """The past of the source's rows lies in the source, and in the stored days that the source does not replace."""
    # A later run may have chosen anew.
    declined = [name for name in derivation.declined if name not in load.wanted]
    span = derivation.span and replace(derivation.span, until=read_time(end, None, "the day"))
    derivation = replace(derivation, declined=declined, span=span)
    counted, kept, n_rows = events, None, census.count()
    if stored and (derivation.history or derivation.tallying):
        kept, n_kept = stored.kept_rows()
        kept = None if kept is None else _without_skipped_labels(kept, load.config)
        counted, n_rows = events.where(is_among(stored.given)), n_rows + n_kept
        # A day that the source holds only in part counts as it is stored.
        events = events.withColumn(OUTCOMES, F.when(is_among(stored.given), F.col(OUTCOMES)))
        events = builder.with_history(events, derivation.history, kept)
    trusted = ~_day().isin(list(load.config.daily.skip))
    kept = None if kept is None else kept.where(trusted)
    ledger = draw_ledger(
        derivation, builder.data, builder.features, counted.where(trusted), n_rows, stored=kept
    )
    return events, Deriver(derivation, notation_of(builder.data), ledger, by_day=True)


def _day() -> Column:
    return F.to_date("_time")


def _without_skipped_labels(rows: DataFrame, config: Config) -> DataFrame:
    """For history, the payments of a skipped day were made, but their labels are not to be trusted."""
    if not (skipped := list(config.daily.skip)) or OUTCOMES not in rows.columns:
        return rows
    return rows.withColumn(OUTCOMES, F.filter(OUTCOMES, lambda _: ~_day().isin(skipped)))


def _labels_due(config: Config) -> Column:
    """The first day on which all the labels of a row's day are known."""
    return F.date_add(_day(), config.lag)


def _read_events(builder: Builder, load: Load) -> tuple[DataFrame, date]:
    """Events with their labels, and the day that they lead up to.

    An update takes every label that is known by now. A backtest takes those that were known when their day was due.
    """
    data, events = builder.data, builder.events(midnight(load.since) if load.since else None)
    repeated_ids(events, data)
    if load.as_of:
        # A source that ends early may only be late. Its labels are then no older than its last row says, and a
        # row from the future says nothing.
        day = F.to_date(time_role(builder.traffic, "data.time", str(data.time), data.time_format).value)
        last = builder.traffic.agg(F.max(F.when(day <= load.as_of, day))).collect()[0][0] or date.min
        end, known_by = max(min(load.as_of - DAY, last) + DAY, load.state_day or date.min), None
    else:
        end = data.as_of.date() if data.as_of else latest_time(events).date() + DAY
        events, known_by = (
            events.where(_day() < end),
            _labels_due(load.config).cast("timestamp") - F.lit(_TICK),
        )
    events = builder.labelled(events, midnight(load.as_of or end) - _TICK, known_by)
    return _without_skipped_labels(events, load.config).withColumn("id", F.col("id").cast("string")), end


@dataclass(frozen=True)
class _FirstDays:
    """The transform and the selection model know only what had arrived by the first scored day."""

    config: Config
    start: date
    census: Census
    sample: Sample
    selection: Selection

    @staticmethod
    def fit(
        builder: Builder, load: Load, events: DataFrame, end: date, history: History | None
    ) -> _FirstDays:
        config, start = load.config, end if load.tuned else load.config.daily.start
        if not start:
            start = (events.agg(F.min(_day())).collect()[0][0] or end) + (
                config.daily.window + config.lag - 1
            ) * DAY
        if start > end:
            raise InputError(
                f"The first model would be for {start}, but the data only leads up to {end}. "
                "Give more days, or shorten daily.window or move daily.start."
            )
        known = with_maturity(events.where(_day() < start), _labels_due(config) <= start)
        census = Census.take(known := known.withColumn("split", F.lit("train")), config)
        census.refuse_frauds_alone(config.data)
        if not (census.count(label=0) and census.count(label=1)):
            raise InputError(
                f"By {start}, no fraud or no genuine row has its label. Give a later "
                f"{'--as-of' if load.tuned else 'daily.start'}, and check data.label_delay: a label counts only "
                "once that delay has passed."
            )
        census.refuse_empty_cg(config)
        span = Span(*census.extent) if history else None
        # The run's winner was tuned with the features that the run chose.
        chosen = load.derived if load.derived and load.derived.suits(history, builder.features) else None
        derivation = replace(chosen or Derivation(), history=history, span=span)
        return _FirstDays(
            config, start, census, *builder.fit(known, census, derivation, settled=bool(chosen))
        )

    def findings(self, weighed: list[Heaviest]) -> list[Finding]:
        config, last = self.config, (self.start - self.config.lag * DAY).isoformat()
        own = [replace(part, split="train") for part in weighed if part.split <= last]
        return self.sample.findings(config) + self.census.findings(config.data, ["train"], own)

    @property
    def files(self) -> dict[str, bytes]:
        return {
            TRANSFORM_FILE: to_json(self.sample.kept.to_json()),
            SELECTION_FILE: to_json(asdict(self.selection)),
        }

    @property
    def facts(self) -> dict[str, Any]:
        census = self.census
        fair = (
            {"table": "cg"} if census.count(table="cg", label=1) and census.count(table="cg", label=0) else {}
        )
        n_frauds, n_genuine = (census.count(label=label, **fair) for label in (1, 0))
        return {
            "features": self.sample.features,
            "left_out": self.sample.left_out,
            "start": self.start.isoformat(),
            "all_cg": census.all_cg,
            "first_counts": census.by_table(["train"]),
            "selection": selection_facts(self.selection),
            "fraud_rate": n_frauds / (n_frauds + n_genuine),
            "missing": self.sample.missing_shares(),
        }


def _grow(
    builder: Builder,
    events: DataFrame,
    census: Census,
    transform: FeatureTransform,
    deriver: Deriver,
    days: list[date],
    adopted: list[str],
) -> tuple[dict[str, FeatureTransform], list[Finding]]:
    """For each of `days` by which the transform has grown, what it then is. New columns are checked for leaks.

    The `adopted` features are derived ones that a later run has chosen, so they wait for no labels.
    """
    since = (min(days, default=date.max) - GROWTH_DAYS * DAY).isoformat()
    n_rows = sum(census.count(split=day) for day in census.splits if day >= since)
    transforms, findings, features = {}, [], builder.features
    if n_rows:
        recent = with_table(events.where(F.col("split") >= since), all_cg=census.all_cg)
        drawn = draw_sample(recent.withColumn("split", F.lit("train")), n_rows, features).sort_by("_time")
        times = drawn["_time"].to_numpy().astype("datetime64[D]")
        for day in days:
            window = (times >= day - GROWTH_DAYS * DAY) & (times < day)
            rows, labelled = drawn.filter(window), times[window] <= day - builder.config.lag * DAY
            is_fraud = labelled & (rows["label"].to_numpy(zero_copy_only=False) == 1)
            raw, derivation = deriver.raw(rows, features), deriver.derivation
            raw = raw.select([name for name in raw.schema.names if name not in derivation.declined])
            later = grown(
                with_numbers(transform, raw, (name for name in adopted if name not in transform.names)),
                raw,
                is_fraud,
                builder.data,
                typed=builder.typed,
                derived=derivation.names,
            )
            if later != transform:
                sample = Sample.of(rows.sort_by("_key"), features, later, {}, deriver)
                findings += sample.findings_since(transform, builder.config)
                transforms[day.isoformat()] = transform = later
    return transforms, findings


def _stored_cells(load: Load) -> int:
    counts = load.stage.manifest["counts"] if load.state_day else {}
    return sum(each["rows"] for by_day in counts.values() for each in by_day.values()) * len(load.features)


def main(config: Config, as_of: date | None, force: bool) -> None:
    load = Load.of(config, Inputs.open(config), as_of, force=force)
    if load.is_done:
        say("note", "The daily tables are up to date.")
        return
    load.check_columns()
    # Stored days are mostly those of the source, or else far more of them.
    n_cells = max(cells_in(load.inputs.traffic, load.inputs.outcomes), _stored_cells(load))
    with spark_session(
        config.resources, [Location(config.workdir), *load.inputs.locations], n_cells
    ) as spark:
        build_days(spark, load)


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--as-of", type=date.fromisoformat, help="the day that the next update is for")
    parser.add_argument("--force", action="store_true", help="let learned days lose many rows or frauds")
    run_job(parser, lambda config, arguments: main(config, arguments.as_of, arguments.force))
