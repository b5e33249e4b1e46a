"""Writes the commented configuration of `tabfraud init`."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from fraud_models.cli.guess import guess_roles
from fraud_models.config.load import make_config
from fraud_models.config.models import DEFAULT_MODELS
from fraud_models.config.spelling import normal_word
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

# Each key with an example value, shown while it is not set, and what it means.
_DATA_KEYS = {
    "source": ("", "one row per event, labelled or not"),
    "label": ("", "empty where the outcome is unknown"),
    "positive": ("[fraud]", "label values; 1/0, true/false and yes/no need no list"),
    "negative": ("[ok]", ""),
    "unknown": ("[pending]", ""),
    "id": ("txn", "distinct for each row; `tabfraud score` copies it"),
    "time": ("ts", "rows are split by it; without it, at random"),
    "control_group": ("in_cg", "true for the randomly sampled rows"),
    "blocked": ("was_blocked", "the decision; for Control Group rows, what it would have been"),
    "entity": ("customer", "rows of one customer or card are resampled together"),
    "amount": ("amount", "what a fraud costs; stays a feature"),
    "segment": ("country", "results are also shown by it; stays a feature"),
    "scores": ("[vendor_score]", "existing scores to compare the models with"),
    "exclude": ("[analyst_note]", "above all, whatever is only known after the decision"),
    "categorical": ("[merchant_code]", "numbers that are codes"),
    "numerical": ("[age]", "quantities that are stored as text"),
    "label_delay": ("30d", "younger rows count as unknown"),
}
_OTHER_KEYS = {
    "split": ("{valid_from: 2024-05-01, test_from: 2024-06-01}", "default: 60%, 20%, 20%"),
    "models": (f"[{', '.join(DEFAULT_MODELS)}]", ""),
    "seeds": ("3", ""),
    "search": ("{trials: 100}", ""),
    "decisions": ("{review_budget: 0.01}", "the share of traffic that analysts can review"),
}


def write_template(table: str, given: dict[str, Any], overrides: Sequence[str], output: str) -> list[str]:
    """`given` holds `data` keys. Returns what to tell the user."""
    file, location = Location(output), Location(table)
    if file.is_file() or file.is_folder():
        raise InputError(f"{file} exists already. Delete it, or name another file with --output.")
    near = location.is_local and file.is_local and location.uri.startswith(f"{file.parent}/")
    data = {"source": os.path.relpath(location.path, file.parent.path) if near else location.uri}
    data |= {key: value for key, value in given.items() if value}
    settings: dict[str, Any] = {"workdir": f"runs/{location.name.split('.')[0] or 'run'}", "data": data}
    roles = make_config(settings, overrides, base=file.parent).data

    source = Source.open(roles.source, roles.encoding)
    source.require(roles.named_columns())
    head = next((batch for batch in source.batches() if len(batch)), None)
    if head is None:
        raise InputError(f"{location} has no rows.")
    free = [name for name in roles.feature_columns(source.names) if name not in (roles.amount, roles.segment)]
    guessed = guess_roles(head.select(free), typed=source.format != "csv", guess_time=not roles.time)
    guessed = {key: column for key, column in guessed.items() if key not in data}
    data |= guessed
    features = [name for name in roles.feature_columns(source.names) if name not in guessed.values()]

    lines = [
        "# Relative paths start at this file.",
        f"workdir: {_scalar(settings['workdir'])}",
    ]
    lines += ["data:", *_lines(data, _DATA_KEYS, "  ")]
    lines += textwrap.wrap(f"Every other column is a feature: {json.dumps(features)}", 108, **_COMMENT)
    lines += _lines({k: v for k, v in settings.items() if k not in ("workdir", "data")}, _OTHER_KEYS, "")
    file.write("".join(f"{line}\n" for line in lines).encode())

    told = [f"Guessed data.{key}: {column}" for key, column in guessed.items()]
    if not roles.outcomes:
        values = {
            v for b in source.batches([roles.label]) for v in pc.unique(b[0].cast(pa.string())).to_pylist()
        }
        if strange := sorted(v for v in values - {None} if normal_word(v) not in roles.label_values()):
            told.append(
                f"Before running, list {strange[:10]} in data.positive, data.negative or data.unknown."
            )
    return [*told, f"Wrote {file}. Check it, then: tabfraud run {shlex.quote(output)}"]


_COMMENT: dict[str, Any] = {"initial_indent": "  # ", "subsequent_indent": "  # "}


def _lines(values: dict[str, Any], keys: dict[str, tuple[str, str]], indent: str) -> list[str]:
    lines = []
    for key in dict.fromkeys([*keys, *values]):
        example, meaning = keys.get(key, ("", ""))
        line = f"{indent}{key}: {_scalar(values[key])}" if key in values else f"{indent}# {key}: {example}"
        lines.append(f"{line:<38}  # {meaning}" if meaning else line)
    return lines


def _scalar(value: Any) -> str:
    """On one line, and quoted where YAML needs it."""
    style = '"' if re.search(r"\\[nru]", json.dumps(value, ensure_ascii=False)) else None
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=True, width=10**6
    )
    return text.strip()[1:-1]
