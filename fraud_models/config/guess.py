"""Guesses, from a table's first rows, the roles that would do harm if their columns became features."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.features.kinds import kind_of
from fraud_models.features.parsing import Notation

_NAMES = {
    "control_group": r"control|hold_?out|(^|_)cg($|_)",
    "blocked": r"^(is_|was_|would_(be_)?)?(block|declin|reject)(ed|e)?$",
    "id": r"(^|_)(id|txn|uuid|key|number|no)$|^(transaction|event|order|payment)",
    "scores": r"^(incumbent|production|prod|vendor)_.*score$",
}


def guess_roles(head: pa.RecordBatch, *, typed: bool) -> dict[str, str]:
    """For each `data` key, the first column that fits it."""
    notation, roles = Notation(), {}
    for name, column in zip(head.schema.names, head.columns, strict=True):
        kind, plain = kind_of(column, notation, typed=typed), re.sub(r"\W+", "_", name.strip().lower())
        if kind == "nested":
            continue
        values = set(pc.unique(notation.categories(column)).to_pylist())
        fits = {
            "control_group": values <= {"0", "1", None},
            "blocked": values <= {"0", "1", None},
            "id": kind != "time" and len(values - {None}) == len(column),
            "scores": kind == "number",
        }
        found = [key for key, pattern in _NAMES.items() if fits[key] and re.search(pattern, plain)]
        found += ["time"] * (
            kind == "time" and None not in values and not re.search("birth|dob|expir", plain)
        )
        if free := [key for key in found if key not in roles]:
            roles[free[0]] = name
    return roles
