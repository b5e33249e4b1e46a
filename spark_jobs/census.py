"""Counts of events, from one pass, and the refusals that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from fraud_models.config.schema import Config
from fraud_models.data.selection.weights import Tally
from fraud_models.data.tables.tables import SPLITS, TABLES
from fraud_models.errors import InputError

_PERIODS = {"train": "training", "valid": "validation", "test": "test"}


@dataclass(frozen=True)
class Census:
    groups: list[dict[str, Any]]
    all_cg: bool  # every row has a label, so there is no bias and all of it is the Control Group

    @staticmethod
    def take(events: DataFrame, config: Config, all_cg: bool | None = None) -> "Census":
        """`all_cg` is found from the training and validation rows, unless it is given."""
        counted = events.groupBy("split", "label", "_cg", "_blocked", "_mature").count().collect()
        groups = [row.asDict() for row in counted]
        if all_cg is None:
            fitted = [group for group in groups if group["_mature"] and group["split"] in ("train", "valid")]
            complete = all(group["label"] is not None for group in fitted)
            all_cg = complete and not (config.data.control_group or config.data.label_probability)
        for group in groups:
            labelled_table = "cg" if all_cg or group["_cg"] else "no_cg"
            group["table"] = "unlabelled" if group["label"] is None else labelled_table
        return Census(groups, all_cg)

    def count(self, **where: Any) -> int:
        return sum(g["count"] for g in self.groups if all(g[key] == value for key, value in where.items()))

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
        self.refuse_empty_cg(config)
        fix = "Move split.valid_from and split.test_from" if data.time else "Give more labelled rows"
        for split, period in _PERIODS.items():
            for label, kind in ((1, "fraud"), (0, "genuine row")):
                if not self.count(split=split, label=label, **({"table": "cg"} if has_cg else {})):
                    raise InputError(
                        f"The {period} split has no {kind}{' in the Control Group' if has_cg else ''} among its "
                        f"{self.count(split=split):,} rows ({split_described}). {fix}, so that every split has "
                        "frauds and genuine rows, and check that the label's values are declared."
                    )
        self.refuse_unlogged_decision(config)

    def refuse_empty_cg(self, config: Config) -> None:
        if config.data.control_group and not self.count(table="cg"):
            raise InputError(
                f"data.control_group column {config.data.control_group!r} is true for no labelled row. "
                "If there is no Control Group, remove that key."
            )

    def refuse_unlogged_decision(self, config: Config) -> None:
        data, (allowed, blocked) = config.data, self.tallies("train")
        expected = blocked.rows * allowed.cg / max(allowed.rows, 1)
        if data.control_group and not data.label_probability and blocked.cg == 0 and expected >= 10:
            raise InputError(
                f"data.blocked column {data.blocked!r} is true for no labelled Control Group row, where about "
                f"{expected:.0f} were expected. For those rows it must say what the decision would have been. "
                "If that was not logged, move the column to data.exclude."
            )
