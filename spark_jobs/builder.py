"""The steps from a source to a set of tables, whether its splits are a run's three periods or days."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.config.schema import Config, Data
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.erased import Erased
from fraud_models.data.features.fit import fit_transform, with_numbers
from fraud_models.data.features.transform import MISSING_CODE, FeatureTransform
from fraud_models.data.history.settings import History
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import FORMAT, TABLES, TALLIES_PREFIX, builder_version
from fraud_models.storage.delta import open_delta
from fraud_models.storage.layout import SCRATCH
from fraud_models.storage.stage import Stage, checksum
from spark_jobs.census import Census
from spark_jobs.choose import candidates, declined
from spark_jobs.derive import Deriver, draw_ledger, raw_features, times_of
from spark_jobs.encode import Encoder
from spark_jobs.events import to_events
from spark_jobs.fit import Sample, draw_sample
from spark_jobs.history import AMOUNT, with_hashed_keys, with_measures
from spark_jobs.keys import with_keys
from spark_jobs.labels import with_delayed_labels, with_outcomes
from spark_jobs.read import blaming_changes, read_source, require_unchanged, scratch_folder
from spark_jobs.splits import with_table
from spark_jobs.write import amend_table, in_key_order, is_among, use_plain_files, write_table


@dataclass(frozen=True)
class Replacement:
    """How one table of days is amended: its rows from `since` on are written anew."""

    since: str | None  # None is the whole table
    stored: DataFrame | None = None  # those of them that the source does not give
    counts: Mapping[str, int] = field(default_factory=dict)  # of the stored rows, by day


@dataclass
class Builder:
    spark: SparkSession
    config: Config
    inputs: Inputs
    data: Data
    features: list[str]
    traffic: DataFrame
    outcomes: DataFrame | None

    @staticmethod
    @contextmanager
    def reading(
        spark: SparkSession, config: Config, inputs: Inputs, stage: Stage, data: Data, features: list[str]
    ) -> Iterator[Builder]:
        inputs.versions  # noqa: B018  # noted now, so that a later change shows
        with (
            scratch_folder(spark, stage.folder / SCRATCH) as scratch,
            blaming_changes(inputs.traffic, inputs.outcomes),
        ):
            traffic = read_source(spark, inputs.traffic, scratch / "traffic.parquet")
            outcomes = (
                read_source(spark, inputs.outcomes, scratch / "outcomes.parquet") if inputs.outcomes else None
            )
            yield Builder(spark, config, inputs, data, features, traffic, outcomes)

    def events(self, since: datetime | None = None) -> DataFrame:
        return to_events(self.traffic, self.data, self.features, Erased.open(self.config.workdir), since)

    def labelled(
        self, events: DataFrame, as_of: datetime | None, known_by: Column | None = None
    ) -> DataFrame:
        """With their keys, and with the labels of the outcomes table if there is one."""
        if self.outcomes is not None and as_of:
            return with_keys(with_outcomes(events, self.outcomes, self.data, as_of, known_by), self.data)
        events = with_keys(events, self.data)
        return with_delayed_labels(events, self.data) if self.data.time else events

    def with_history(
        self, events: DataFrame, history: History | None, stored: DataFrame | None = None
    ) -> DataFrame:
        """With the measures of each key's past, among the events and any `stored` rows."""
        if not history:
            return events
        if stored is not None:
            amount = F.col("_amount").cast("float").cast("double") if history.amount else F.lit(np.nan)
            stored = stored.withColumn(AMOUNT, amount)
        return with_measures(with_hashed_keys(events, history), history, history.lookups, stored).persist()

    @property
    def typed(self) -> bool:
        return self.inputs.traffic.format != "csv"

    def fit(
        self,
        events: DataFrame,
        census: Census,
        derivation: Derivation,
        *,
        settled: bool = False,
        until: float = np.inf,
    ) -> tuple[Sample, Selection]:
        """The transform and the selection model, from the rows whose split is "train".

        Unless the derivation is `settled`, it has only the history yet. Derived features are then found, and judged
        on the rows whose split is "valid". Tallies take the labels that were known before `until`.
        """
        config, features, n_train = self.config, self.features, census.count(split="train")
        events = with_table(events, all_cg=census.all_cg)
        drawn = draw_sample(events, n_train, features)  # the transform is fitted on the younger rows too
        transform, left_out = fit_transform(raw_features(drawn, features), config.data, typed=self.typed)
        if not settled:
            derivation, unused = candidates(derivation, drawn, features, transform, config, typed=self.typed)
            left_out |= unused
        if derivation.span:
            derivation = replace(derivation, span=derivation.span.with_pauses_of(times_of(drawn)))

        training = events.where(F.col("split") == "train")
        ledger = draw_ledger(derivation, self.data, features, training, n_train, until=until)
        deriver = Deriver(derivation, transform.notation, ledger)
        if derivation.names:
            names = [name for group in derivation.groups.values() for name in group]
            transform = with_numbers(transform, deriver.raw(drawn, features), names)
        if derivation.names and not settled:
            n_valid = census.count(split="valid")
            valid = draw_sample(events, n_valid, features, "valid") if n_valid else None
            chosen = derivation.declining(declined(deriver, transform, features, drawn, valid, config))
            transform = transform.without(derivation.names - chosen.names)
            if chosen.tallying != derivation.tallying:
                ledger = draw_ledger(chosen, self.data, features, training, n_train, until=until)
            deriver, derivation = Deriver(chosen, transform.notation, ledger), chosen

        left_out = {name: why for name, why in left_out.items() if name not in derivation.times}
        ids = (name for name in derivation.declined if name in features)
        left_out |= dict.fromkeys(ids, "on validation, its own value added nothing to its history")
        sample = Sample.of(drawn, features, transform, left_out, deriver)
        return sample, sample.selection(census, config)

    def encoder(
        self,
        transform: FeatureTransform,
        selection: Selection,
        census: Census,
        deriver: Deriver,
        rates_of: Mapping[str, str] = {},
        selection_transform: FeatureTransform | None = None,
    ) -> Encoder:
        """The rates of labelling are counted in each split, unless `rates_of` names another for it."""
        selections = {s: selection.for_period(*census.tallies(rates_of.get(s, s))) for s in census.splits}
        return Encoder(self.data, self.features, transform, selections, selection_transform, deriver)

    def write(
        self,
        stage: Stage,
        events: DataFrame,
        census: Census,
        encoder: Encoder,
        splits: Collection[str],
        replacements: Mapping[str, Replacement] | None = None,
    ) -> dict[str, Any]:
        """Writes these splits of the events, and returns the facts that every manifest has.

        Tables of days come with `replacements`, and their small days share files.
        """
        # First, so that earlier tables stay as they are.
        require_unchanged(self.inputs.traffic, self.inputs.outcomes)
        use_plain_files(self.spark)
        events, sharing = with_table(events, all_cg=census.all_cg), replacements is not None

        def write(table: str) -> int:
            replaced = replacements[table] if replacements else Replacement(None)
            own = [split for split in sorted(splits) if split >= (replaced.since or "")]
            counts = {split: n_rows for split in own if (n_rows := census.count(table=table, split=split))}
            # With no split chosen, Spark reads nothing.
            chosen = events.where((F.col("_table") == table) & is_among(counts))
            rows = encoder.encode(in_key_order(chosen, counts, sharing=sharing))
            if replaced.stored is not None:
                rows = rows.unionByName(replaced.stored, allowMissingColumns=True)
                # A column is null in the rows from before it was filled.
                codes = [feature.column for feature in encoder.transform.categorical]
                rows = rows.withColumns({column: F.coalesce(column, F.lit(MISSING_CODE)) for column in codes})
                rows = in_key_order(rows, dict(sorted({**counts, **replaced.counts}.items())), sharing=True)
            folder = stage.folder / table
            if replaced.since:
                amend_table(rows, folder, replaced.since, is_empty=not (counts or replaced.counts))
            else:
                write_table(rows, folder)
            return open_delta(folder).version()

        # Much of a Delta write is planning and logging, which leaves cores idle for the other two.
        with ThreadPoolExecutor(len(TABLES)) as pool:
            versions = dict(zip(TABLES, pool.map(write, TABLES), strict=True))
        require_unchanged(self.inputs.traffic, self.inputs.outcomes)
        return {
            "format": FORMAT,
            "code": builder_version(stage),
            "sources": self.inputs.versions,
            "named_by": self.data.naming,
            "versions": versions,
            "all_cg": census.all_cg,
            "derived": encoder.deriver.derivation.to_json(),
        }


def tallies_files(deriver: Deriver) -> dict[str, bytes]:
    """Under a name that changes with the content, so that daily tables can replace it at one stroke."""
    content = deriver.ledger.closed().to_bytes() if deriver.ledger else None
    return {f"{TALLIES_PREFIX}{checksum(content)[:16]}.npy": content} if content else {}


def selection_facts(selection: Selection) -> dict[str, Any]:
    """With the decision logged and nearly every allowed row labelled, the weights are exact: they assume nothing."""
    exact = selection.method == "decision" and selection.rates[0] >= 0.98
    return {
        "method": selection.method,
        "cg_rate": selection.cg_rate,
        "floor": selection.floor,
        "exact": exact,
    }
