"""`--json`: a command's outcome as one object on standard output. docs/scheduling.md gives the schema."""

import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Annotated, Any

from typer import Option

from fraud_models import __version__

SCHEMA = 1
Facts = dict[str, Any]
Json = Annotated[
    bool, Option("--json", help="Print the outcome as one JSON object, and all else on standard error.")
]

_outcome: Facts = {}


def with_json_option(command: Callable[..., Facts]) -> Callable[..., None]:
    @wraps(command)
    def recorded(*, json_: bool, **arguments: Any) -> None:
        _outcome.update(command(**arguments))

    signature = inspect.signature(command)
    option = inspect.Parameter("json_", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
    recorded.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    recorded.__annotations__ = command.__annotations__ | {"json_": Json}
    return recorded


def note_warning(text: str) -> None:
    _outcome.get("warnings", []).append(text)


def note_error(text: str) -> None:
    _outcome["error"] = text


@contextmanager
def printing_outcome(arguments: list[str]) -> Iterator[None]:
    """Around the whole program, so that there is an object even if the arguments are wrong."""
    if "--json" not in arguments or "--help" in arguments:
        yield
        return
    _outcome.clear()
    _outcome.update(error=None, warnings=[])
    status = 1
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as end:
        status = int(end.code or 0)
        raise
    finally:
        if status and not _outcome["error"]:
            note_error("The command did not finish. Standard error says why.")
        command = next((word for word in arguments if not word.startswith("-")), None)
        head = {
            "schema": SCHEMA,
            "version": __version__,
            "command": command,
            "ok": not status,
            "exit_status": status,
        }
        finite = json.loads(json.dumps(head | _outcome, default=str), parse_constant=lambda _: None)
        print(json.dumps(finite), flush=True)
