"""Builds the cg, no_cg and unlabelled Delta tables of a run, and a second set for its refit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.config.schema import Config
from fraud_models.data.checks.counts import (
    WeightSummary,
    agrees_with_cg,
    check_copies,
    check_frauds,
    check_ids,
    check_test_labels,
    check_weights,
)
from fraud_models.data.checks.finding import Finding, stop_if_wrong, warn_of_failed
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.features.clock import read_time
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.history.settings import History
from fraud_models.data.history.span import Span
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables import rows
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.tables import (
    RECENT,
    SPLITS,
    Tables,
    settings_fingerprint,
    tables_are_current,
    tables_stage,
)
from fraud_models.job import job_parser, run_job
from fraud_models.progress import Meter, say
from fraud_models.storage.layout import REFIT
from fraud_models.storage.location import Location, to_json
from spark_jobs.builder import Builder, selection_facts, tallies_files
from spark_jobs.census import Census
from spark_jobs.encode import Encoder
from spark_jobs.events import latest_time
from spark_jobs.fit import Sample
from spark_jobs.keys import repeated_ids, repeated_rows
from spark_jobs.labels import with_maturity
from spark_jobs.read import cells_in
from spark_jobs.session import spark_session
from spark_jobs.splits import default_bounds, split_by_hash, split_by_time


def build_tables(spark: SparkSession, config: Config, inputs: Inputs) -> None:
    features = config.data.feature_columns(inputs.traffic.names)
    with Builder.reading(spark, config, inputs, tables_stage(config), config.data, features) as builder:
        _build(builder)


def _build(builder: Builder) -> None:
    meter, config, data = Meter("Building the tables", 4), builder.config, builder.data
    events, facts = _read_events(builder)
    meter.advance()

    census = Census.take(events, config)
    census.refuse_unusable(config, facts["split"]["described"])
    derivation, until = Derivation(), read_time(facts["split"]["valid_from"], None, "split.valid_from")
    if history := History.of(data, config.workdir):
        first, last = census.extent
        derivation = Derivation(
            history, Span(first, float(np.fmax(last, read_time(facts["as_of"], None, "data.as_of"))))
        )
        events = builder.with_history(events, history)
    sample, selection = builder.fit(events, census, derivation, until=until if data.time else np.inf)
    derivation = sample.deriver.derivation
    # The Control Group's rate may have changed since training. Test rows fit nothing, so they take validation's.
    encoder = builder.encoder(sample.kept, selection, census, sample.deriver, {"test": "valid"})
    with ThreadPoolExecutor(2) as pool:
        checking = pool.submit(sample.findings, config)
        refitting = (
            pool.submit(_Refit.of, builder, events, facts, census.all_cg, derivation)
            if config.keeps_all_rows
            else None
        )
        weighed, findings = encoder.check_numbers(events.where(F.col("split").isNotNull())), checking.result()
        refit = refitting and refitting.result()
    findings += census.findings(data, ("train", "valid"), weighed) + census.weight_findings(
        data, SPLITS, weighed
    )
    stop_if_wrong(findings)  # before any write, so that an earlier run's tables stay as they are
    if refit:
        stop_if_wrong(refit.findings(builder, sample.transform))
    meter.advance()

    stage, later = tables_stage(config), encoder.selections["valid"]
    facts |= builder.write(stage, events, census, encoder, SPLITS) | _facts(config, census, selection)
    facts |= {
        "counts": census.by_table(),
        "rows_in_gaps": census.count(split=None),
        "rows_too_young": census.count(_mature=False),
        "left_out": sample.left_out,
    }
    meter.advance()
    if refit:
        refit.write(builder)

    table_findings, weight_facts = _check_tables(Tables(stage, facts), census, later, has_id=bool(data.id))
    findings += table_findings
    facts["selection"] |= weight_facts
    stage.commit(_files(sample), **facts, checks=list(map(asdict, findings)))
    meter.advance()
    for name, reason in sample.left_out.items():
        only_later = refit and name not in refit.sample.left_out
        role = "a feature of the refitted model alone" if only_later else "not a feature"
        say("note", f"Column {name!r} is {role}: {reason}.")
    for note in derivation.notes(sample.kept.names):
        say("note", note)
    warn_of_failed(findings)


def _files(sample: Sample) -> dict[str, bytes]:
    return {TRANSFORM_FILE: to_json(sample.kept.to_json())} | tallies_files(sample.deriver)


def _facts(config: Config, census: Census, selection: Selection) -> dict[str, Any]:
    return {
        "settings": settings_fingerprint(config),
        "times": census.times(),
        "selection": selection_facts(selection),
    }


@dataclass(frozen=True)
class _Refit:
    """The same rows, those in the gaps included, under a transform and a selection model that all of them fitted."""

    events: DataFrame
    census: Census
    sample: Sample
    selection: Selection
    encoder: Encoder

    @staticmethod
    def of(
        builder: Builder, events: DataFrame, facts: dict[str, Any], all_cg: bool, derivation: Derivation
    ) -> _Refit:
        split, valid_from = F.col("split"), facts["split"]["valid_from"]
        if valid_from:
            split = F.coalesce(
                split, F.when(F.col("_time") < datetime.fromisoformat(valid_from), "train"), F.lit("valid")
            )
        events = events.withColumn("split", F.when(F.col("_mature"), split).otherwise(RECENT))
        census = Census.take(events, builder.config, all_cg)
        training = events.withColumn("split", F.lit("train"))
        sample, selection = builder.fit(training, census.as_training(), derivation, settled=True)
        encoder = builder.encoder(sample.kept, selection, census, replace(sample.deriver, all_learned=True))
        return _Refit(events, census, sample, selection, encoder)

    def findings(self, builder: Builder, tested: FeatureTransform) -> list[Finding]:
        """Of what only the refitted model learns from: late columns, test rows and the gaps."""
        weighed, data = self.encoder.check_numbers(self.events), builder.data
        return [
            *self.sample.findings_since(tested, builder.config),
            *self.census.as_training().findings(
                data, ["train"], [replace(each, split="train") for each in weighed]
            ),
            *self.census.weight_findings(data, SPLITS, weighed),
        ]

    def write(self, builder: Builder) -> None:
        stage, splits = tables_stage(builder.config, REFIT), (*SPLITS, RECENT)
        facts = builder.write(stage, self.events, self.census, self.encoder, splits)
        facts |= _facts(builder.config, self.census, self.selection)
        stage.commit(_files(self.sample), **facts, counts=self.census.by_table(splits))


def _check_tables(
    tables: Tables, census: Census, later: Selection, *, has_id: bool
) -> tuple[list[Finding], dict[str, Any]]:
    """The findings, and what the manifest records of the weights."""
    weighted = rows.scan(tables, rows.Rows("labelled", "train", weighted=True))
    weights = WeightSummary.of(
        (b["label"].to_numpy().astype(float), b["weight"].to_numpy()) for b in weighted
    )
    n_train = census.count(split="train", _mature=True)
    cg = [tables.count("cg", "train", what) if later.method != "logged" else 0 for what in ("rows", "frauds")]
    weights_check = check_weights(weights, n_train, *cg)
    exact = selection_facts(later)["exact"] and agrees_with_cg(weights, *cg)

    weighed = replace(
        tables, manifest=tables.manifest | {"selection": selection_facts(later) | {"exact": exact}}
    )
    n_frauds = [rows.count(tables, choice_rows(weighed, split).with_label(1)) for split in ("valid", "test")]
    n_repeated = tables.manifest["repeated"]
    repeats = check_ids(n_repeated) if has_id else check_copies(n_repeated, census.count())
    findings = [repeats, check_frauds(*n_frauds), weights_check]
    if census.all_cg or (census.count(table="cg") and later.method != "logged"):
        in_cg = {} if census.all_cg else {"_cg": True}
        findings.append(check_test_labels(census.count(split="test", label=None, _mature=True, **in_cg)))
    return findings, {"rows": n_train, "exact": exact, **asdict(weights)}


def _read_events(builder: Builder) -> tuple[DataFrame, dict[str, Any]]:
    """Events with their label and split, and what the report says about how they got them."""
    data, split, events = builder.data, builder.config.split, builder.events()
    n_repeated = repeated_ids(events, data)
    as_of = data.as_of or (latest_time(events) if data.label_delay or data.outcomes else None)
    events = with_maturity(
        builder.labelled(events, as_of), F.col("_time") <= as_of - data.label_delay if as_of else F.lit(True)
    )

    if data.time:
        if not split.valid_from:
            split = split.model_copy(
                update=dict(zip(("valid_from", "test_from"), default_bounds(events), strict=True))
            )
        events = split_by_time(events, split)
        described = f"validation from {split.valid_from:%Y-%m-%d %H:%M}, test from {split.test_from:%Y-%m-%d %H:%M} UTC"
    else:
        events = split_by_hash(events)
        described = f"no time column, so rows are split at random by {'entity' if data.entity else 'id'}"
    return events, {
        "split": {"by_time": bool(data.time), "described": described, **split.model_dump(mode="json")},
        "as_of": as_of and as_of.isoformat(),
        "repeated": n_repeated if data.id else repeated_rows(events),
    }


def main(config: Config) -> None:
    inputs = Inputs.open(config)
    if tables_are_current(config, inputs.versions):
        say("note", "The tables are up to date.")
        return
    inputs.check_columns(config)
    Meter("Building the tables", 4)
    places = [Location(config.workdir), *inputs.locations]
    n_cells = cells_in(inputs.traffic, inputs.outcomes)
    with spark_session(config.resources, places, n_cells, in_a_hurry=bool(config.time_budget)) as spark:
        build_tables(spark, config, inputs)


if __name__ == "__main__":
    run_job(job_parser(__doc__), lambda config, _: main(config))
