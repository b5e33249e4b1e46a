"""Training from Python. It writes a configuration, and then does what `tabfraud run` does with it."""

import html
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fraud_models.bundle.bundle import Bundle, load_bundle
from fraud_models.bundle.raw import is_frame, is_polars, raw_batches
from fraud_models.cli.pipeline import Pipeline
from fraud_models.cli.template import write_template
from fraud_models.cli.terminal import show, show_said
from fraud_models.config.keys import PATH_KEYS, flattened
from fraud_models.config.load import apply_override
from fraud_models.config.schema import Config, Data
from fraud_models.errors import InputError
from fraud_models.progress import shown_by
from fraud_models.storage.location import Location
from fraud_models.storage.lock import exclusive

CONFIG_FILE, SOURCE_FILE = "from-python.yaml", "from-python.parquet"
_DRAFT = "draft-"


@dataclass(frozen=True)
class Report:
    """The page of a run. A notebook shows it inline."""

    path: str
    html: str

    def __repr__(self) -> str:
        return f"Report({self.path!r})"

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        size = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox title="Report" style="{size}" srcdoc="{html.escape(self.html)}"></iframe>'


@dataclass(frozen=True, eq=False)
class Result:
    leaderboard: pd.DataFrame  # the best test AP first
    recommended: str
    verdict: str
    model: Bundle
    report: Report
    config: str  # the file, for `tabfraud update` and the other commands
    overrides: list[str]  # what those need as `--set` options, if keys were given beside a file

    def __repr__(self) -> str:
        return f"{self.leaderboard.to_string()}\n{self.verdict}"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def run(source: Any, *, force: bool = False, **keys: Any) -> Result:
    """Compares the models, and publishes the best one in the work directory. Finished work is not redone.

    `source` is a pandas or polars frame, an Arrow table, the path of a table, or a configuration: the path of a
    YAML file, or a dict of the same form. `keys` are the configuration's, and those of its section `data` may be
    given by themselves, as in `label="is_fraud"`. For a table, roles that are not given are guessed as by
    `tabfraud init`.
    """
    started = time.time()
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith((".yaml", ".yml")):
        pipeline = Pipeline.open(os.fspath(source), _overrides(keys))
    else:
        pipeline = Pipeline.open(_write_config(source, keys), [])
    pipeline.started = started
    with shown_by(show_said):
        facts = pipeline.run(force=force)
    leaderboard = pd.DataFrame(facts["leaderboard"]).assign(
        recommended=lambda f: f["name"] == facts["recommended"]
    )
    return Result(
        leaderboard.sort_values("test_ap", ascending=False, kind="stable", ignore_index=True),
        facts["recommended"],
        " ".join(facts["verdict"]),
        load_bundle(facts["model"].uri),
        Report(facts["report"].uri, facts["report"].read().decode()),
        Location(pipeline.config_file).uri,
        list(pipeline.overrides),
    )


def _write_config(source: Any, keys: dict[str, Any]) -> str:
    """In the work directory."""
    is_config = isinstance(source, dict) and "data" in source
    workdir = Location(keys.get("workdir") or (is_config and source.get("workdir")) or "runs/python")
    overrides = [*_overrides(source if is_config else {}), *_overrides(keys | {"workdir": workdir.uri})]
    file = workdir / CONFIG_FILE
    with exclusive(workdir):
        if is_config:
            settings: dict[str, Any] = {}
            for override in overrides:
                apply_override(settings, override)
            file.write_json(settings)
            return file.uri
        # A mistake leaves the last configuration and its rows as they are.
        draft, draft_rows = (workdir / f"{_DRAFT}{name}" for name in (CONFIG_FILE, SOURCE_FILE))
        try:
            draft.delete()
            if not (is_path := isinstance(source, str | os.PathLike)):
                draft_rows.write(rows := _as_parquet(source))
            written = write_template(
                os.fspath(source) if is_path else draft_rows.uri, {}, overrides, draft.uri
            )
            show("\n".join(written.notes))
            if written.faults:
                raise InputError("\n".join(written.faults))
            # The same rows leave the file untouched, so that a second call finds its tables up to date.
            if not is_path and not ((saved := workdir / SOURCE_FILE).is_file() and saved.read() == rows):
                saved.write(rows)
            file.write(draft.read().replace(draft_rows.name.encode(), SOURCE_FILE.encode()))
        finally:
            draft.delete()
            draft_rows.delete()
    return file.uri


def _overrides(keys: dict[str, Any]) -> list[str]:
    """As `--set` takes them. A path is made whole, since the caller's start at the current folder."""
    found, of_data = [], Data.model_fields.keys() - Config.model_fields.keys()
    for key, value in flattened(keys):
        whole = f"data.{key}" if key.partition(".")[0] in of_data else key
        given = Location(os.path.expandvars(value)).uri if whole in PATH_KEYS and value else value
        found.append(f"{whole}={json.dumps(given, ensure_ascii=False, default=_plain)}")
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    return list(value) if isinstance(value, Iterable) else str(value)


def _as_parquet(frame: Any) -> bytes:
    if not (is_frame(frame) or is_polars(frame) or isinstance(frame, pa.Table | pa.RecordBatch)):
        raise InputError(
            "Give a pandas or polars frame, an Arrow table, a path or a configuration, "
            f"not a {type(frame).__name__}."
        )
    if is_frame(frame):  # an index with a name may be the time or the id
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns if is_frame(frame) or is_polars(frame) else frame.schema.names))
    pq.write_table(
        pa.Table.from_batches(raw_batches(frame, names)), stream := pa.BufferOutputStream(), 100_000
    )
    return stream.getvalue().to_pybytes()
