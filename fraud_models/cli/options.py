"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

ConfigFile = Annotated[str, Argument(metavar="CONFIG", help="The configuration file.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key, as in search.trials=20.")
]
Force = Annotated[bool, Option("--force", help="Publish the model even if a check fails.")]
