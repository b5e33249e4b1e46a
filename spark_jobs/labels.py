"""Each event's label as it was known at a date."""

from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fraud_models.config.schema import Data
from fraud_models.data.history.measures import GENUINE, PRESUMED_GENUINE, UNKNOWN
from fraud_models.data.history.settings import OUTCOMES
from spark_jobs.roles import (
    Role,
    check_roles,
    id_role,
    label_role,
    normal_text,
    time_role,
)


def with_outcomes(
    events: DataFrame, outcomes: DataFrame, data: Data, as_of: datetime, known_by: Column | None = None
) -> DataFrame:
    """Each event's label is its latest outcome known at `as_of`, and by its own `known_by`. In a tie, fraud wins.

    It also gets all its outcomes, coded, for history.
    """
    assert data.id
    assert data.outcomes
    label = label_role(data) if data.label else Role(F.lit(1), F.lit(None).cast("string"), "")
    known_at = time_role(outcomes, "data.outcomes.known_at", data.outcomes.known_at, data.time_format)
    # An open case has neither a label nor a time. It keeps its event unknown until any other outcome is known.
    is_open = known_at.value.isNull() & label.value.isNull() & label.fault.isNull()
    outcomes = outcomes.where(F.coalesce(known_at.value <= as_of, F.lit(True)))
    check_roles(outcomes.where(~is_open), [label, known_at])
    at = F.coalesce(known_at.value, F.lit("0001-01-01").cast("timestamp"))
    gathered = outcomes.groupBy(normal_text(id_role(outcomes, data.id).value).alias("_outcome_id")).agg(
        F.collect_list(F.struct(at.alias("at"), label.value.alias("label"))).alias("_listed")
    )
    known = F.filter("_listed", lambda outcome: outcome["at"] <= (as_of if known_by is None else known_by))
    latest = F.array_max(known)
    value = latest["label"]
    coded = F.transform(
        "_listed", lambda each: _coded(each["at"], F.coalesce(each["label"] + GENUINE, F.lit(UNKNOWN)))
    )
    coded = F.coalesce(coded, _none())
    if data.unlisted_is_genuine:  # `with_maturity` takes this back from rows whose chargeback may still come
        was_paid = F.col("_cg") | ~F.col("_blocked")
        value = F.when(was_paid, F.when(latest.isNull(), 0).otherwise(value))
        presumed = _coded(F.col("_time") + F.lit(data.label_delay), F.lit(PRESUMED_GENUINE))
        coded = F.when(was_paid, F.array_append(coded, presumed)).otherwise(_none())
    joined = events.join(gathered, normal_text(F.col("id")) == F.col("_outcome_id"), "left")
    return joined.withColumns({"label": value, OUTCOMES: F.sort_array(coded)}).drop("_outcome_id", "_listed")


def with_delayed_labels(events: DataFrame, data: Data) -> DataFrame:
    """Each event's own label as an outcome that arrives once the delay has passed."""
    coded = _coded(F.col("_time") + F.lit(data.label_delay), F.col("label") + GENUINE)
    return events.withColumn(OUTCOMES, F.when(F.col("label").isNotNull(), F.array(coded)).otherwise(_none()))


def _coded(time: Column, kind: Column) -> Column:
    return 4 * F.unix_micros(time) + kind


def _none() -> Column:
    return F.array().cast("array<long>")


def with_maturity(events: DataFrame, mature: Column) -> DataFrame:
    """Takes the label from rows that are not `mature`: those younger than the delay."""
    return events.withColumns({"_mature": mature, "label": F.when(mature, F.col("label"))})
