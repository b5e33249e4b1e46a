"""Guesses, from a table's first rows, the roles that would do harm if their columns became features."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import Notation
from fraud_models.errors import InputError

_NAMES = {
    "control_group": r"^(is_?|in_?)?(control(_?group)?|hold_?out|cg)(_?flag)?$",
    "blocked": r"^(is_?|was_?|would_?(be_?)?)?(block|declin|reject)(ed|e)?$",
    "id": r"(^|_)(id|txn|uuid|key|number|no)$|^(transaction|event|order|payment)(id)?$",
    "scores": r"^(incumbent|production|prod|vendor)_.*score$",
}


def guess_roles(head: pa.RecordBatch, *, typed: bool, guess_time: bool) -> dict[str, str]:
    """For each `data` key, the first column that fits it. Several times are too ambiguous to guess among."""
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
        fits = {
            "control_group": values <= {"0", "1", None},
            "blocked": values <= {"0", "1", None},
            "id": len(values - {None}) == len(column),
            "scores": kind == "number",
        }
        keys = [key for key in _NAMES if key not in roles and fits[key] and re.search(_NAMES[key], plain)]
        if keys:
            roles[keys[0]] = name
    if len(times) > 1 and guess_time:
        raise InputError(
            f"Several columns hold times: {times}. Say with --time which is when the event happened."
        )
    return roles | ({"time": times[0]} if times and guess_time else {})
