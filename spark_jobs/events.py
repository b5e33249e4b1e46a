"""Raw traffic as events: an id, a label as of a date, flags, and features under positional names."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType

from fraud_models.config.schema import Data
from fraud_models.errors import InputError
from fraud_models.removal.erased import Erased
from fraud_models.sources.spelling import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS
from spark_jobs.read import named
from spark_jobs.roles import (
    check_roles,
    flag_role,
    id_role,
    label_role,
    normal_text,
    normal_word,
    time_role,
    trimmed,
)


def raw_column(position: int) -> str:
    return f"raw_{position}"


def raw_columns(traffic: DataFrame, data: Data, features: list[str]) -> dict[str, Column]:
    """The transform reads numbers as float32, so doubles travel as that, unless their exact value is a code."""
    doubles = {field.name for field in traffic.schema if field.dataType == DoubleType()}
    narrowed = set() if data.missing else doubles - set(data.categorical)
    return {
        raw_column(i): named(name).cast("float") if name in narrowed else named(name)
        for i, name in enumerate(features)
    }


def number_columns(data: Data) -> dict[str, str]:
    """The numbers with a role, which travel unparsed beside the features: their name here, and the user's."""
    columns = {"_amount": data.amount, "_logged": data.label_probability}
    columns |= {f"_score_{i}": name for i, name in enumerate(data.scores)}
    return {column: name for column, name in columns.items() if name}


def to_events(
    traffic: DataFrame, data: Data, features: list[str], erased: Erased, since: datetime | None = None
) -> DataFrame:
    """Checks every value of the label, the time, the flags and the id. With `since`, there may be no rows."""
    roles = {}
    if not data.outcomes:
        roles["label"] = label_role(data)
    if data.id:
        roles["id"] = id_role(traffic, data.id)
    if data.time:
        roles["_time"] = time_role(traffic, "data.time", data.time, data.time_format)
    if data.control_group:
        roles["_cg"] = flag_role("data.control_group", data.control_group)
    if data.blocked:
        roles["_blocked"] = flag_role("data.blocked", data.blocked)
    if data.as_of:  # later rows must change nothing, not even by being wrong
        traffic = traffic.where(F.coalesce(roles["_time"].value <= data.as_of, F.lit(True)))
    if since:
        traffic = traffic.where(F.coalesce(roles["_time"].value >= since, F.lit(True)))
    if data.id:
        traffic = _without(traffic, erased, "id", roles["id"].value)
    if data.entity:
        traffic = _without(traffic, erased, "entity", named(data.entity))
    if not check_roles(traffic, list(roles.values())) and not since:
        raise InputError("The table has no rows.")

    columns = {"_cg": F.lit(False), "_blocked": F.lit(False), "_time": F.lit(None).cast("timestamp")}
    columns |= {column: role.value for column, role in roles.items()}
    columns |= {column: named(name) for column, name in number_columns(data).items()}
    columns |= raw_columns(traffic, data, features)
    if data.segment:
        columns["_segment"] = F.when(~_is_missing(named(data.segment)), trimmed(named(data.segment)))
    if data.entity:
        entity = named(data.entity)
        columns["_entity"] = F.when(~_is_missing(entity), F.xxhash64(trimmed(entity)))
    return traffic.select(*(value.alias(column) for column, value in columns.items()))


def _without(traffic: DataFrame, erased: Erased, kind: str, column: Column) -> DataFrame:
    if not erased.hashes[kind]:
        return traffic

    def is_erased(texts: pa.Array) -> pa.Array:
        return erased.holds(kind, texts)

    whole = F.when(column.cast("string").contains("E"), column.try_cast("long"))  # a float, as Java spells it
    is_float = isinstance(traffic.select(column).schema[0].dataType, DoubleType | FloatType)
    text = F.coalesce(whole.cast("string"), column.cast("string")) if is_float else column.cast("string")
    return traffic.where(~F.arrow_udf(is_erased, "boolean")(text))  # type: ignore[call-overload]


def _is_missing(column: Column) -> Column:
    return normal_word(column).isin(*MISSING_WORDS)


def repeated_ids(events: DataFrame, data: Data) -> int:
    if not data.id:
        return 0
    repeats = events.groupBy("id").count().where(F.col("count") > 1)
    n_repeated, example = repeats.agg(F.count("*"), F.min("id")).collect()[0]
    if n_repeated and data.duplicate_ids == "refuse":
        raise InputError(
            f"data.id column {data.id!r} has {n_repeated:,} duplicate ids, such as {example!r}. If it names a "
            "customer or a card, make it data.entity. To keep every row as it is, set data.duplicate_ids: keep."
        )
    return n_repeated


def with_keys(events: DataFrame, data: Data) -> DataFrame:
    """Adds `_key`, the hash by which rows are sampled and ordered, and an `id` where there is none.

    Without distinct ids a row is known by its content and, among equal rows, a number. Neither the order of
    the source nor its format changes that.
    """
    distinct_ids = data.id and data.duplicate_ids == "refuse"
    if distinct_ids:
        identity = F.col("id").cast("string")
    else:
        columns = [
            column for column in events.columns if column.startswith("raw_") or column in ("id", "_time")
        ]
        entity_hash = ["_entity"] * ("_entity" in events.columns)
        content = F.xxhash64(*(_plain(F.col(column)) for column in columns), *entity_hash)
        others = [column for column in events.columns if column not in columns]
        nth = F.row_number().over(Window.partitionBy("_content").orderBy(*others))
        events = events.withColumn("_content", content)
        identity = F.concat_ws("-", F.lpad(F.hex("_content"), 16, "0"), nth.cast("string"))
    keyed = events.withColumn("_identity", identity).withColumn("_key", F.xxhash64("_identity"))
    if "id" not in events.columns:
        keyed = keyed.withColumn("id", F.col("_identity"))
    entity = F.coalesce("_entity", "_key") if "_entity" in events.columns else F.col("_key")
    keyed = keyed.withColumn("_entity", entity).drop("_content", "_identity")
    return (
        keyed.persist() if data.outcomes or not distinct_ids else keyed
    )  # or every pass would repeat a shuffle


def repeated_rows(keyed: DataFrame) -> int:
    """Copies beyond the first, given derived ids."""
    return keyed.where(~F.col("id").endswith("-1")).count()


def _plain(column: Column) -> Column:
    word = F.lower(F.trim(column.cast("string")))
    word = F.when(word.isin(*TRUE_WORDS), "1").when(word.isin(*FALSE_WORDS), "0").otherwise(word)
    value = F.coalesce(word.try_cast("float").cast("string"), word)
    return F.when(~word.isin(*MISSING_WORDS), value).otherwise("")


def from_micros(micros: int) -> datetime:
    """Times reach the driver as numbers, because pyspark would give them in the machine's own zone."""
    return datetime.fromtimestamp(micros // 10**6, UTC).replace(microsecond=micros % 10**6)


def latest_time(events: DataFrame) -> datetime:
    latest = from_micros(events.agg(F.max(F.unix_micros("_time"))).collect()[0][0])
    if latest > datetime.now(UTC) + timedelta(days=1):
        raise InputError(
            f"data.time holds {latest:%Y-%m-%d}, which is in the future, so the latest row cannot say how old "
            "the labels are. Correct it, or set data.as_of."
        )
    return latest


def with_outcomes(
    events: DataFrame, outcomes: DataFrame, data: Data, as_of: datetime, known_by: Column | None = None
) -> DataFrame:
    """Each event's label is its latest outcome known at `as_of`, and by its own `known_by`. In a tie, fraud wins."""
    assert data.id
    assert data.outcomes
    label = label_role(data)
    known_at = time_role(outcomes, "data.outcomes.known_at", data.outcomes.known_at, data.time_format)
    # An open case has neither a label nor a time.
    says_something = label.value.isNotNull() | label.fault.isNotNull()
    outcomes = outcomes.where(F.coalesce(known_at.value <= as_of, says_something))
    check_roles(outcomes, [label, known_at])
    gathered = outcomes.groupBy(normal_text(id_role(outcomes, data.id).value).alias("_outcome_id")).agg(
        F.collect_list(F.struct(known_at.value.alias("at"), label.value.alias("label"))).alias("_outcomes")
    )
    known = F.filter("_outcomes", lambda outcome: outcome["at"] <= (as_of if known_by is None else known_by))
    joined = events.join(gathered, normal_text(F.col("id")) == F.col("_outcome_id"), "left")
    return joined.withColumn("label", F.array_max(known)["label"]).drop("_outcome_id", "_outcomes")


def with_maturity(events: DataFrame, mature: Column) -> DataFrame:
    """Takes the label from rows that are not `mature`: those younger than the delay."""
    return events.withColumns({"_mature": mature, "label": F.when(mature, F.col("label"))})
