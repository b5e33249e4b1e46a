"""Builds the cg, no_cg and unlabelled Delta tables from a team's traffic."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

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
from fraud_models.data.erased import Erased
from fraud_models.data.features.transform import TRANSFORM_FILE
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables import rows
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.tables import (
    FORMAT,
    SPLITS,
    Tables,
    settings_fingerprint,
    tables_are_current,
    tables_stage,
)
from fraud_models.job import job_parser, run_job
from fraud_models.progress import Meter, say
from fraud_models.storage.location import Location, to_json
from spark_jobs.census import Census
from spark_jobs.encode import Encoder
from spark_jobs.events import latest_time, to_events
from spark_jobs.fit import Sample
from spark_jobs.keys import repeated_ids, repeated_rows, with_keys
from spark_jobs.labels import with_maturity, with_outcomes
from spark_jobs.read import read_source, scratch_folder
from spark_jobs.session import spark_session
from spark_jobs.splits import default_bounds, split_by_hash, split_by_time, with_table
from spark_jobs.write import write_tables


def build_tables(spark: SparkSession, config: Config, inputs: Inputs) -> None:
    with scratch_folder(spark, tables_stage(config).folder) as scratch:
        _build(spark, config, inputs, scratch)


def _build(spark: SparkSession, config: Config, inputs: Inputs, scratch: Location) -> None:
    meter = Meter("Building the tables", 4)
    data, stage, versions = config.data, tables_stage(config), inputs.versions
    features = data.feature_columns(inputs.traffic.names)
    events, facts = _read_events(spark, config, inputs, features, scratch)
    meter.advance()

    census = Census.take(events, config)
    census.refuse_unusable(config, facts["split"]["described"])
    events = with_table(events.where(F.col("split").isNotNull()), all_cg=census.all_cg)
    sample = Sample.draw(events, census, config.data, features, typed=inputs.traffic.format != "csv")
    transform, left_out, selection = sample.transform, sample.left_out, sample.selection(census, config)
    # The Control Group's rate may have changed since training. Test rows fit nothing, so they take validation's.
    later = selection.for_period(*census.tallies("valid"))
    encoder = Encoder(data, features, transform, {"train": selection, "valid": later, "test": later})
    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(sample.findings, config)
        weighed, findings = encoder.check_numbers(events), checking.result()
    findings += census.findings(data, ("train", "valid"), weighed) + census.weight_findings(
        data, SPLITS, weighed
    )
    stop_if_wrong(findings)  # before any write, so that an earlier run's tables stay as they are
    meter.advance()

    table_versions = write_tables(events, encoder, census, stage.folder)
    meter.advance()

    facts |= {
        "format": FORMAT,
        "settings": settings_fingerprint(config),
        "sources": versions,
        "named_by": data.naming,
        "versions": table_versions,
        "counts": census.by_table(),
        "rows_in_gaps": census.count(split=None),
        "rows_too_young": census.count(_mature=False),
        "all_cg": census.all_cg,
        "left_out": left_out,
        "selection": {key: getattr(selection, key) for key in ("method", "cg_rate", "floor")},
    }
    table_findings, weight_facts = _check_tables(Tables(stage, facts), census, later, has_id=bool(data.id))
    findings += table_findings
    facts["selection"] |= weight_facts
    stage.commit({TRANSFORM_FILE: to_json(transform.to_json())}, **facts, checks=list(map(asdict, findings)))
    meter.advance()
    for name, reason in left_out.items():
        say("note", f"Column {name!r} is not a feature: {reason}.")
    warn_of_failed(findings)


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
    # With the decision logged and nearly every allowed row labelled, the weights rest on no assumption.
    exact = later.method == "decision" and later.rates[0] >= 0.98 and agrees_with_cg(weights, *cg)

    n_frauds = [
        rows.count(tables, evaluation_rows(tables, split).with_label(1)) for split in ("valid", "test")
    ]
    n_repeated = tables.manifest["repeated"]
    repeats = check_ids(n_repeated) if has_id else check_copies(n_repeated, census.count())
    findings = [repeats, check_frauds(*n_frauds), weights_check]
    if census.all_cg or (census.count(table="cg") and later.method != "logged"):
        in_cg = {} if census.all_cg else {"_cg": True}
        findings.append(check_test_labels(census.count(split="test", label=None, _mature=True, **in_cg)))
    return findings, {"rows": n_train, "exact": exact, **asdict(weights)}


def _read_events(
    spark: SparkSession, config: Config, inputs: Inputs, features: list[str], scratch: Location
) -> tuple[DataFrame, dict[str, Any]]:
    """Events with their label and split, and what the report says about how they got them."""
    data, split = config.data, config.split
    traffic = read_source(spark, inputs.traffic, scratch / "traffic.parquet")
    events = to_events(traffic, data, features, Erased.open(config.workdir))
    n_repeated = repeated_ids(events, data)
    as_of = data.as_of or (latest_time(events) if data.label_delay or data.outcomes else None)
    if inputs.outcomes and as_of:
        events = with_outcomes(
            events, read_source(spark, inputs.outcomes, scratch / "outcomes.parquet"), data, as_of
        )
    events = with_maturity(
        with_keys(events, data), F.col("_time") <= as_of - data.label_delay if as_of else F.lit(True)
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
    with spark_session(config.resources, [Location(config.workdir), *inputs.locations]) as spark:
        build_tables(spark, config, inputs)


if __name__ == "__main__":
    run_job(job_parser(__doc__), lambda config, _: main(config))
