"""Raw traffic as events: an id, a label as of a date, flags, and features under positional names."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType

from fraud_models.config.schema import Data
from fraud_models.errors import InputError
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


def to_events(traffic: DataFrame, data: Data, features: list[str]) -> DataFrame:
    """Checks every value of the label, the time, the flags and the id."""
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
    check_roles(traffic, list(roles.values()))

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


def with_keys(events: DataFrame, *, distinct_ids: bool) -> DataFrame:
    """Adds `_key`, the hash by which rows are sampled and ordered, and an `id` where there is none.

    Without distinct ids a row is known by its content and, among equal rows, a number. Neither the order of
    the source nor its format changes that.
    """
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
    return keyed.withColumn("_entity", entity).drop("_content", "_identity")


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


def with_outcomes(events: DataFrame, outcomes: DataFrame, data: Data, as_of: datetime) -> DataFrame:
    """Each event's label is its latest outcome known at `as_of`. Of two at one time, fraud wins."""
    assert data.id
    assert data.outcomes
    label = label_role(data)
    known_at = time_role(outcomes, "data.outcomes.known_at", data.outcomes.known_at, data.time_format)
    # An open case has neither a label nor a time.
    says_something = label.value.isNotNull() | label.fault.isNotNull()
    outcomes = outcomes.where(F.coalesce(known_at.value <= as_of, says_something))
    if not outcomes.isEmpty():
        check_roles(outcomes, [label, known_at])
    latest = outcomes.groupBy(normal_text(id_role(outcomes, data.id).value).alias("_outcome_id")).agg(
        F.max(F.struct(known_at.value.alias("at"), label.value.alias("label")))["label"].alias("label")
    )
    return events.join(latest, normal_text(F.col("id")) == F.col("_outcome_id"), "left").drop("_outcome_id")


def with_maturity(events: DataFrame, data: Data, as_of: datetime | None) -> DataFrame:
    """Takes the label from rows younger than the delay, which are not `_mature`."""
    mature = F.col("_time") <= as_of - data.label_delay if as_of else F.lit(True)
    return events.withColumns({"_mature": mature, "label": F.when(mature, F.col("label"))})
