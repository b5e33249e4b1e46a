"""The commands that write or use a bundle. Like those of `app`, they import only when they run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fraud_models.cli.json_output import Facts

if TYPE_CHECKING:
    from fraud_models.bundle.bundle import Bundle

BundleFolder = Annotated[str, Argument(help="A model bundle, such as WORKDIR/model.")]
Table = Annotated[str, Argument(metavar="INPUT", help="A Delta table, Parquet or CSV.")]
Encoding = Annotated[str, Option(help="Of a CSV input, such as cp1252.")]
History = Annotated[
    str | None,
    Option(metavar="TABLE", help="The log, with labels, to read history from instead of the store."),
]
Outcomes = Annotated[str | None, Option(metavar="TABLE", help="With --history: the log's outcomes table.")]


def score(
    bundle: BundleFolder,
    table: Table,
    output: Annotated[str, Option("--output", "-o", help="A .parquet or .csv file.")],
    reasons: Annotated[
        bool, Option("--reasons", help="Add the three features that raised each score most.")
    ] = False,
    history: History = None,
    outcomes: Outcomes = None,
    encoding: Encoding = "utf-8",
) -> Facts:
    """Write each row's id, its probability of fraud and its decision."""
    from fraud_models.bundle.score_table import score_table

    return _write(
        partial(score_table, reasons=reasons), "Scored", bundle, table, output, history, outcomes, encoding
    )


def embed(
    bundle: BundleFolder,
    table: Table,
    output: Annotated[str, Option("--output", "-o", help="A .parquet file.")],
    history: History = None,
    outcomes: Outcomes = None,
    encoding: Encoding = "utf-8",
) -> Facts:
    """Write each row's id and its embedding by the model's network."""
    from fraud_models.bundle.score_table import embed_table

    return _write(embed_table, "Embedded", bundle, table, output, history, outcomes, encoding)


def _write(
    write: Callable[..., int],
    verb: str,
    bundle: str,
    table: str,
    output: str,
    history: str | None,
    outcomes: str | None,
    encoding: str,
) -> Facts:
    from fraud_models.bundle.score_table import check_apart
    from fraud_models.cli.terminal import show
    from fraud_models.data.sources.source import Source
    from fraud_models.storage.location import Location

    source, target = Source.open(table, encoding), Location(output)
    for given in filter(None, (history, outcomes)):
        check_apart(Location(given), target)
    with _opened(bundle, history, outcomes, encoding) as model:
        n_rows = write(model, source, target)
    show(f"{verb} {n_rows:,} rows: {target}")
    return {"rows": n_rows, "output": target, "name": model.name, "release": model.release}


def drift(
    bundle: BundleFolder,
    table: Table,
    output: Annotated[str | None, Option("--output", "-o", help="Also write a .json file.")] = None,
    history: History = None,
    outcomes: Outcomes = None,
    encoding: Encoding = "utf-8",
) -> Facts:
    """Compare new traffic with what a model was trained on. No label is needed."""
    from dataclasses import asdict

    from fraud_models.cli.terminal import show
    from fraud_models.data.features.transform import column_labels
    from fraud_models.data.sources.source import Source
    from fraud_models.errors import InputError
    from fraud_models.storage.location import Location

    if output and (not output.lower().endswith(".json") or Location(output).parent == Location(bundle)):
        raise InputError(f"The output {output} must be a .json file outside the bundle.")
    source = Source.open(table, encoding)
    with _opened(bundle, history, outcomes, encoding) as model:
        found = model.drift(source.batches(column_labels(model.drift_columns, source.schema.names)))
    facts = {"drifted": bool(found.flags), **asdict(found)}
    if output:
        Location(output).write_json(facts)
    show(f"{'Drift' if found.flags else 'No drift'} found in {found.n_rows:,} rows.", style="bold")
    for change in found.flags:
        show(str(change))
    return facts


def serve(
    bundle: BundleFolder,
    port: Annotated[int, Option(min=0, max=65_535, help="With 0, any free one.")] = 8000,
    host: Annotated[str, Option(help="Any but loopback needs a token in TABFRAUD_TOKEN.")] = "127.0.0.1",
    store: Annotated[str | None, Option(help="A history store, if not the bundle's own.")] = None,
) -> Facts:
    """Score over HTTP, and take up each new release of the bundle."""
    from fraud_models.cli.terminal import show
    from fraud_models.serving.server import run_server

    run_server(bundle, host=host, port=port, store=store, on_listening=lambda url: show(f"Serving on {url}"))
    return {}


@contextmanager
def _opened(bundle: str, history: str | None, outcomes: str | None, encoding: str) -> Iterator["Bundle"]:
    from fraud_models.bundle.bundle import load_bundle
    from fraud_models.cli.terminal import show_warning
    from fraud_models.data.sources.source import Source
    from fraud_models.errors import showing_history_warnings

    log, listed = (table and Source.open(table, encoding) for table in (history, outcomes))
    with showing_history_warnings(show_warning):
        yield load_bundle(bundle, history=log or None, outcomes=listed or None)
