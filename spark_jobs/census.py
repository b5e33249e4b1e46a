"""Counts of events, from one pass, and the refusals and findings that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fraud_models.config.schema import Config, Data
from fraud_models.data.checks.finding import Finding
from fraud_models.data.checks.heavy_rows import Heaviest, check_heavy_rows
from fraud_models.data.checks.labelling import (
    SAY_UNLISTED,
    check_cg_decisions,
    check_cg_labels,
    check_outcomes,
    period,
)
from fraud_models.data.selection.weights import Tally
from fraud_models.data.tables.tables import SPLITS, TABLES
from fraud_models.errors import InputError
from fraud_models.storage.stage import fingerprint
from spark_jobs.events import from_micros


@dataclass(frozen=True)
class Census:
    groups: list[dict[str, Any]]
    all_cg: bool  # every row has a label, so there is no bias and all of it is the Control Group

    @staticmethod
    def take(
        events: DataFrame, config: Config, all_cg: bool | None = None, digested: Sequence[str] = ()
    ) -> Census:
        """`all_cg` is found from the training and validation rows, unless it is given."""
        time = F.unix_micros("_time")
        measures = [F.count("*").alias("count"), F.min(time).alias("first"), F.max(time).alias("last")]
        measures += [F.bit_xor(F.xxhash64(*digested)).alias("digest")] if digested else []
        counted = events.groupBy("split", "label", "_cg", "_blocked", "_mature").agg(*measures).collect()
        groups = [row.asDict() for row in counted]
        if all_cg is None:
            fitted = [group for group in groups if group["_mature"] and group["split"] in ("train", "valid")]
            complete = all(group["label"] is not None for group in fitted)
            all_cg = complete and not (config.data.control_group or config.data.label_probability)
        for group in groups:
            labelled_table = "cg" if all_cg or group["_cg"] else "no_cg"
            group["table"] = "unlabelled" if group["label"] is None else labelled_table
        return Census(groups, all_cg)

    @cached_property
    def _by_split(self) -> dict[str | None, list[dict[str, Any]]]:
        found: dict[str | None, list[dict[str, Any]]] = {}
        for group in self.groups:
            found.setdefault(group["split"], []).append(group)
        return found

    @property
    def splits(self) -> list[str]:
        return sorted(split for split in self._by_split if split)

    def as_training(self) -> Census:
        """With all rows in one split, from which the transform and the selection model are fitted."""
        return Census([group | {"split": "train"} for group in self.groups], self.all_cg)

    def count(self, **where: Any) -> int:
        groups = self._by_split.get(where["split"], []) if "split" in where else self.groups
        return sum(g["count"] for g in groups if all(g[key] == value for key, value in where.items()))

    def digest(self, split: str) -> str:
        """It changes if any row of the split does, in a column that was digested."""
        return fingerprint(sorted((group["digest"], group["count"]) for group in self._by_split[split]))

    def times(self) -> dict[str, list[str]]:
        """The first and the last time among each split's mature rows."""
        found = {}
        for split in self.splits:
            if groups := [g for g in self._by_split[split] if g["_mature"] and g["first"] is not None]:
                span = min(g["first"] for g in groups), max(g["last"] for g in groups)
                found[split] = [from_micros(micros).isoformat() for micros in span]
        return found

    @property
    def extent(self) -> tuple[int, int]:
        """The first and the last time of all rows, in microseconds."""
        return min(g["first"] for g in self.groups), max(g["last"] for g in self.groups)

    def tallies(self, split: str) -> tuple[Tally, Tally]:
        """Of the allowed rows, and of the blocked ones."""

        def tally(blocked: bool) -> Tally:
            count = partial(self.count, split=split, _mature=True, _blocked=blocked)
            return Tally(count(), count(table="cg"), count() - count(table="unlabelled"))

        return tally(False), tally(True)

    def by_table(self, splits: Sequence[str] = SPLITS) -> dict[str, dict[str, dict[str, int]]]:
        return {
            table: {
                split: {
                    "rows": self.count(table=table, split=split),
                    "frauds": self.count(table=table, split=split, label=1),
                }
                for split in splits
            }
            for table in TABLES
        }

    def refuse_unusable(self, config: Config, split_described: str) -> None:
        data = config.data
        has_cg = bool(data.control_group)
        where = " in the Control Group" if has_cg else ""
        self.refuse_frauds_alone(data)
        self.refuse_empty_cg(config)
        fix = "Move split.valid_from and split.test_from" if data.time else "Give more labelled rows"
        for split in SPLITS:
            for label, kind in ((1, "fraud"), (0, "genuine row")):
                if not self.count(split=split, label=label, **({"table": "cg"} if has_cg else {})):
                    raise InputError(
                        f"{period(split).capitalize()} has no {kind}{where} among its "
                        f"{self.count(split=split):,} rows ({split_described}). {fix}, so that every split has "
                        "frauds and genuine rows, and check that the label's values are declared."
                    )

    def refuse_empty_cg(self, config: Config) -> None:
        if config.data.control_group and not self.count(table="cg"):
            raise InputError(
                f"data.control_group column {config.data.control_group!r} is true for no labelled row. "
                "If there is no Control Group, remove that key."
            )

    def findings(self, data: Data, learned: Sequence[str], weighed: Sequence[Heaviest]) -> list[Finding]:
        """Of the labels in the splits that are `learned` from. Selection is fitted on the first of them."""
        findings, (allowed, blocked) = [], self.tallies(learned[0])
        # A logged probability may say that even a row of the Control Group is not sure of a label.
        weight = sum(part.total for part in weighed if part.split in learned)
        n_rows = sum(self.count(split=split, _mature=True) for split in learned)
        if data.control_group and abs(weight - n_rows) > 0.1 * n_rows:
            cg = partial(self.count, _cg=True, _mature=True)
            counts = {split: (cg(split=split), cg(split=split, label=None)) for split in learned}
            findings.append(check_cg_labels(counts, data))
        if data.control_group and data.blocked and not data.label_probability:
            findings.append(check_cg_decisions(allowed, blocked, data))
        if data.outcomes and not (data.outcomes.unlisted or data.control_group or data.label_probability):
            n_frauds, n_genuine = (self.count(split=learned[0], label=label) for label in (1, 0))
            findings.append(check_outcomes(n_frauds=n_frauds, n_genuine=n_genuine, n_allowed=allowed.rows))
        return findings

    def weight_findings(
        self, data: Data, splits: Sequence[str], weighed: Sequence[Heaviest]
    ) -> list[Finding]:
        if not data.label_probability or data.max_weight:
            return []
        tallies = {split: sum(self.tallies(split), Tally()) for split in splits}
        return [check_heavy_rows(weighed, tallies, data.label_probability)]

    def refuse_frauds_alone(self, data: Data) -> None:
        if data.outcomes and not data.unlisted_is_genuine and self.count(label=1) and not self.count(label=0):
            raise InputError(f"No row is known to be genuine. {SAY_UNLISTED}")
