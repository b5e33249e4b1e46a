"""The commands that keep a model current, and remove rows. Each imports what it needs when it runs."""

from datetime import datetime
from typing import Annotated

from typer import Option

from fraud_models.cli.json_output import Facts
from fraud_models.cli.options import ConfigFile, Overrides


def backtest(config: ConfigFile, overrides: Overrides = None) -> Facts:
    """Replay the traffic day by day, and compare ways of keeping a model current."""
    from fraud_models.cli.daily_pipeline import DailyPipeline

    return DailyPipeline.open(config, overrides).backtest()


def update(
    config: ConfigFile,
    as_of: Annotated[
        datetime, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The day in UTC that the model is for.")
    ],
    force: Annotated[
        bool, Option("--force", help="Publish even if a check fails, or after a rollback.")
    ] = False,
    overrides: Overrides = None,
) -> Facts:
    """Learn the days whose labels have arrived, and publish a new model."""
    from fraud_models.cli.daily_pipeline import DailyPipeline

    return DailyPipeline.open(config, overrides).update(as_of.date(), force=force)


def rollback(config: ConfigFile, overrides: Overrides = None) -> Facts:
    """Go back to the model before the last one that was published."""
    from fraud_models.cli.daily_pipeline import DailyPipeline

    return DailyPipeline.open(config, overrides).roll_back()


def erase(
    config: ConfigFile,
    ids: Annotated[list[str] | None, Option("--id", help="A value of data.id.")] = None,
    entities: Annotated[list[str] | None, Option("--entity", help="A value of data.entity.")] = None,
    ids_from: Annotated[str | None, Option(metavar="TABLE", help="A table with the id's column.")] = None,
    entities_from: Annotated[
        str | None, Option(metavar="TABLE", help="A table with the entity's column.")
    ] = None,
    overrides: Overrides = None,
) -> Facts:
    """Remove rows from the work directory, and never read them again. The source is not touched."""
    from fraud_models.cli.daily_pipeline import DailyPipeline

    return DailyPipeline.open(config, overrides).erase(
        {"id": ids or [], "entity": entities or []}, {"id": ids_from, "entity": entities_from}
    )
