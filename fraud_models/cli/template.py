"""Writes the commented configuration of `tabfraud init`."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from fraud_models.cli.guess import guess_roles, guess_spellings
from fraud_models.cli.guess_keys import guess_keys
from fraud_models.config.load import apply_override, make_config
from fraud_models.config.models import DEFAULT_MODELS
from fraud_models.config.schema import Data
from fraud_models.config.spelling import undeclared_label
from fraud_models.data.checks.first_rows import undeclared
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.sources.preview import Preview, head_of
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

# Each key with an example value, shown while it is not set, and what it means.
_DATA_KEYS = {
    "source": ("", "one row per event, labelled or not"),
    "label": ("is_fraud", "empty where the outcome is unknown"),
    "positive": ("[fraud]", "label values; 1/0, true/false and yes/no need no list"),
    "negative": ("[ok]", ""),
    "unknown": ("[pending]", ""),
    "id": ("txn", "distinct for each row; `tabfraud score` copies it"),
    "time": ("ts", "rows are split by it; without it, at random"),
    "time_format": ("d/M/yyyy H:mm", "unless times are ISO"),
    "control_group": ("in_cg", "true for the randomly sampled rows"),
    "blocked": ("was_blocked", "the decision; for Control Group rows, what it would have been"),
    "blocked_values": ("[decline]", "its values; 1/0, true/false and yes/no need no list"),
    "allowed_values": ("[approve]", ""),
    "entity": ("customer", "rows of one customer or card are resampled together"),
    "amount": ("amount", "what a fraud costs; stays a feature"),
    "history": ("[card, merchant]", "ids whose past is summarised; scoring then needs that past"),
    "counterparties": ("[sender, recipient]", "two of those that name the same accounts"),
    "segment": ("country", "results are also shown by it; stays a feature"),
    "scores": ("[vendor_score]", "existing scores to compare the models with"),
    "exclude": ("[analyst_note]", "above all, whatever is only known after the decision"),
    "known_in_advance": ("[rule_hit]", "features that look too good, but are known before it"),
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


@dataclass(frozen=True)
class Written:
    guessed: dict[str, Any]
    faults: list[str]  # for which the configuration cannot run yet
    notes: list[str]
    ending: list[str]  # what to do next at the command line

    @property
    def lines(self) -> list[str]:
        return self.notes + self.ending


def write_template(table: str, given: dict[str, Any], overrides: Sequence[str], output: str) -> Written:
    """`given` holds `data` keys."""
    file, location = Location(output), Location(table)
    if file.is_file() or file.is_folder():
        raise InputError(f"{file} exists already. Delete it, or name another file with --output.")
    near = location.is_local and file.is_local and location.uri.startswith(f"{file.parent}/")
    data = {"source": os.path.relpath(location.path, file.parent.path) if near else location.uri}
    data |= {key: value for key, value in given.items() if value}
    settings: dict[str, Any] = {"workdir": f"runs/{location.name.split('.')[0] or 'run'}", "data": data}
    for override in overrides:
        apply_override(settings, override)
    data = settings["data"]
    guessed = _guess(settings, file.parent)
    data |= guessed
    config = make_config(settings, base=file.parent)
    inputs = Inputs.open(config)
    preview = inputs.preview(config)
    faults = preview.faults + _later_labels(inputs.traffic, config.data, preview)
    features = config.data.feature_columns(inputs.traffic.names)

    lines = [
        "# Relative paths start at this file.",
        f"workdir: {_scalar(settings['workdir'])}",
    ]
    lines += ["data:", *_lines(data, _DATA_KEYS, "  ")]
    lines += textwrap.wrap(f"Every other column is a feature: {json.dumps(features)}", 108, **_COMMENT)
    lines += _lines({k: v for k, v in settings.items() if k not in ("workdir", "data")}, _OTHER_KEYS, "")
    file.write("".join(f"{line}\n" for line in lines).encode())

    told = [f"Guessed data.{key}: {_scalar(value)}" for key, value in guessed.items()] + preview.notes
    if config.data.history and not (config.data.states_delay or config.data.outcomes):
        told.append(
            "Set data.label_delay, the time after which a label is known, so that history can count past frauds."
        )
    command = f"tabfraud run {shlex.quote(output)}"
    ending = [f"Wrote {file}. Check it, then: {command}"]
    if faults:
        listed = [f"- {fault}" for fault in faults]
        ending = [f"Wrote {file}, but it cannot run yet:", *listed, f"Once that is settled: {command}"]
    return Written(guessed, faults, told, ending)


def _guess(settings: dict[str, Any], base: Location) -> dict[str, Any]:
    """The `data` keys that the first rows suggest, and that are not given."""
    given = settings["data"]
    # Other keys need these three, so they have stand-ins until they are guessed.
    open_keys = [key for key in ("id", "time", "blocked") if not given.get(key)]
    draft = settings | {"data": given | {key: f"\0{key}" for key in open_keys}}
    data = make_config(draft, base=base).data.model_copy(update=dict.fromkeys(open_keys))

    source = Source.open(data.source, data.encoding)
    source.require(data.named_columns())
    head = head_of(source, source.schema.names)
    if not len(head):
        raise InputError(f"{source.location} has no rows.")
    free = [name for name in data.feature_columns(source.names) if name not in (data.amount, data.segment)]
    shared = Source.open(data.outcomes.source, data.encoding).names if data.outcomes else []
    typed = source.format != "csv"
    roles = guess_roles(head.select(free), typed=typed, guess_time=not data.time, shared=shared)
    roles = {key: column for key, column in roles.items() if key not in given}
    spellings = guess_spellings(head, data.model_copy(update=roles))
    keys = guess_keys(
        head.select(source.names), data.model_copy(update=roles | _as_lists(roles)), typed=typed
    )
    # Codes are added to those that are listed. An empty list of keys asks for no history.
    settled = {key for key in keys if key != "categorical" and key in given}
    settled |= {"counterparties", "amount"} if "history" in given and not data.history else set()
    found = roles | {key: value for key, value in spellings.items() if not given.get(key)}
    return found | {key: value for key, value in keys.items() if key not in settled}


def _as_lists(roles: dict[str, str]) -> dict[str, tuple[str]]:
    return {"scores": (roles["scores"],)} if "scores" in roles else {}


def _later_labels(source: Source, data: Data, preview: Preview) -> list[str]:
    """Fraud is rare, so its word may first come far below the first rows."""
    if data.outcomes or data.as_of:
        return []
    words = {
        word for batch in source.batches([data.label]) for word in undeclared(batch[0], data.label_values())
    }
    unsaid = sorted(word for word in words if not any(repr(word) in fault for fault in preview.faults))
    return [undeclared_label(data.label, ", ".join(map(repr, unsaid[:10])))] if unsaid else []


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
