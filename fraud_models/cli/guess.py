"""Guesses, from a table's first rows, the roles that would do harm if their columns became features."""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.schema import Data
from fraud_models.config.spelling import FLAG_VALUES, normal_word
from fraud_models.data.checks.first_rows import undeclared
from fraud_models.data.checks.times import fitting_formats
from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import Notation
from fraud_models.errors import InputError

_NAMES = {
    "control_group": r"^(is_?|in_?)?(control(_?group)?|hold_?out|cg)(_?flag)?$",
    "blocked": r"^(is_?|was_?|would_?(be_?)?)?(block|declin|reject)(ed|e)?$",
    "id": r"(^|_)(id|txn|uuid|key|number|no)$|^(transaction|event|order|payment)(id)?$",
    "scores": r"^(incumbent|production|prod|vendor)_.*score$",
}
_DECISION_NAME = r"(decision|action|verdict)$"
# A word such as "review" is in neither list: only the user knows whether those payments went through.
_DECISION_WORDS = {
    "blocked_values": r"block(ed)?|declined?|reject(ed)?|refused?|deny|denied",
    "allowed_values": r"allow(ed)?|approved?|accept(ed)?|pass(ed)?",
}


def guess_roles(
    head: pa.RecordBatch, *, typed: bool, guess_time: bool, shared: Collection[str] = ()
) -> dict[str, str]:
    """For each `data` key, the first column that fits it. Several times are too ambiguous to guess among.

    `shared` are the columns of the outcomes table, if there is one. The id is among them, whatever its name.
    """
    notation, roles, times = Notation(), {}, []
    for name, column in zip(head.schema.names, head.columns, strict=True):
        kind, plain = kind_of(column, notation, typed=typed), re.sub(r"\W+", "_", name.strip().lower())
        if kind == "nested":
            continue
        values = set(pc.unique(notation.categories(column)).to_pylist())
        if kind == "time":
            times += [name] * (
                None not in values and not re.search("birth|dob|expir|sign_?up|regist|open", plain)
            )
            continue
        named = {key: bool(re.search(pattern, plain)) for key, pattern in _NAMES.items()}
        is_flag = values <= {"0", "1", None}
        worded = (
            named["blocked"] or re.search(_DECISION_NAME, plain)
        ) and "blocked_values" in _decision_words(column)
        fits = {
            "control_group": named["control_group"] and is_flag,
            "blocked": (named["blocked"] and is_flag) or worded,
            "id": (name in shared if shared else named["id"]) and len(values - {None}) == len(column),
            "scores": named["scores"] and kind == "number",
        }
        if keys := [key for key in fits if key not in roles and fits[key]]:
            roles[keys[0]] = name
    if len(times) > 1 and guess_time:
        raise InputError(
            f"Several columns hold times: {times}. Say with --time which is when the event happened."
        )
    return roles | ({"time": times[0]} if times and guess_time else {})


def guess_spellings(head: pa.RecordBatch, data: Data) -> dict[str, Any]:
    """The decision's obvious words, and the time's pattern if only one fits."""
    guessed: dict[str, Any] = {}
    if data.blocked:
        given = {normal_word(word) for word in data.blocked_values + data.allowed_values}
        guessed |= _decision_words(head[data.blocked], given)
    if data.time and len(formats := fitting_formats(head[data.time])) == 1:
        guessed["time_format"] = formats[0]
    return guessed


def _decision_words(column: pa.Array, given: Collection[str] = ()) -> dict[str, list[str]]:
    words = sorted({normal_word(word) for word in undeclared(column, FLAG_VALUES)} - set(given))
    found = {
        key: [word for word in words if re.fullmatch(known, word)] for key, known in _DECISION_WORDS.items()
    }
    return {key: listed for key, listed in found.items() if listed}
