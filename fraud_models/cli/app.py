"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fraud_models import __version__
from fraud_models.cli import daily, scoring
from fraud_models.cli.json_output import Facts, Json, printing_outcome, with_json_option
from fraud_models.cli.options import ConfigFile, Force, Overrides
from fraud_models.errors import exit_on_fault
from fraud_models.progress import shown_by

app = typer.Typer(
    help="Fraud models under selection bias: build the tables, train the models, compare them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def command(function: Callable[..., Facts]) -> Callable[..., Facts]:
    app.command()(with_json_option(function))
    return function


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tabfraud {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    json_: Json = False,
) -> None:
    pass


DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and a time estimate, and train nothing.")]


@command
def setup(
    s3: Annotated[bool, Option("--s3", help="Also get the jars for s3:// paths: 690 MB.")] = False,
    ivy_settings: Annotated[Path | None, Option(help="An Ivy settings file that names a mirror.")] = None,
) -> Facts:
    """Get Java and Delta's jars. After this, nothing needs the network."""
    from fraud_models.toolchain import java_home, spark_jars

    java, jobs = java_home(), Path(__file__).parents[2] / "spark_jobs"
    jars = list(map(str, spark_jars(s3=s3, ivy_settings=ivy_settings)))
    print(f"Java: {java}\nJars: {','.join(jars)}\nJobs: {jobs}")
    return {"java": java, "jars": jars, "jobs": jobs}


@command
def demo(
    raw_log: Annotated[bool, Option("--raw-log", help="Go from a raw log to live scores instead.")] = False,
    workdir: Annotated[
        str | None, Option(help="Where the traffic and the results go.  [default: runs/demo]")
    ] = None,
    overrides: Overrides = None,
) -> Facts:
    """Run the main job on simulated traffic."""
    from fraud_models.cli.demo import score_live, write_demo, write_log_demo

    if not raw_log:
        return run(write_demo(workdir or "runs/demo"), overrides)
    facts = run(write_log_demo(workdir := workdir or "runs/demo-log"), overrides)
    score_live(workdir)
    return facts


@command
def simulate(
    output: Annotated[str, Argument(help="A .parquet or .csv file.")],
    over: Annotated[
        str | None, Option(metavar="CONFIG", help="Lay bias over this configuration's fully labelled table.")
    ] = None,
    raw_log: Annotated[
        bool, Option("--raw-log", help="Only times, ids and amounts, at fixed rates.")
    ] = False,
    since: Annotated[str | None, Option(help="With --over: leave out rows before this ISO time.")] = None,
    rows: int = 100_000,
    features: int = 30,
    days: int = 90,
    fraud_rate: float = 0.01,
    drift: Annotated[float, Option(help="How fast fraud changes; 0 is not at all.")] = 1.0,
    block_rate: float = 0.02,
    cg_rate: float = 0.05,
    hidden_signal: Annotated[float, Option(help="How much the blocker knows beyond the features.")] = 0.0,
    seed: int = 0,
    truth: Annotated[str | None, Option(help="Also write every row's true label to this file.")] = None,
) -> Facts:
    """Write synthetic traffic, or lay selection bias over a fully labelled table."""
    from fraud_models.cli.simulate import write_log, write_overlay, write_traffic
    from fraud_models.simulator.traffic import Traffic

    traffic = Traffic(rows, features, days, fraud_rate, block_rate, cg_rate, drift, hidden_signal, seed)
    if over:
        write_overlay(over, since, traffic, output, truth)
    elif raw_log:
        write_log(traffic, output, truth)
    else:
        write_traffic(traffic, output, truth)
    return {"output": output, "truth": truth}


@command
def init(
    data: Annotated[str, Argument(help="A Delta table, Parquet or CSV.")],
    label: Annotated[str | None, Option(help="The column that says fraud or genuine.")] = None,
    id_: Annotated[str | None, Option("--id")] = None,
    time: str | None = None,
    time_format: Annotated[str | None, Option(help="Unless times are ISO, such as d/M/yyyy.")] = None,
    control_group: str | None = None,
    blocked: str | None = None,
    entity: str | None = None,
    amount: str | None = None,
    exclude: list[str] | None = None,
    positive: Annotated[list[str] | None, Option(help="A label value that means fraud.")] = None,
    negative: Annotated[list[str] | None, Option(help="A label value that means genuine.")] = None,
    unknown: Annotated[list[str] | None, Option(help="A label value that means unknown.")] = None,
    blocked_value: Annotated[list[str] | None, Option(help="A decision that means blocked.")] = None,
    allowed_value: Annotated[list[str] | None, Option(help="A decision that means allowed.")] = None,
    overrides: Overrides = None,
    output: Annotated[str, Option("--output", "-o")] = "tabfraud.yaml",
) -> Facts:
    """Write a commented configuration for a table."""
    from fraud_models.cli.template import write_template
    from fraud_models.cli.terminal import show

    given = {"label": label, "id": id_, "time": time, "control_group": control_group, "blocked": blocked}
    lists = {"exclude": exclude, "positive": positive, "negative": negative, "unknown": unknown}
    given |= {"time_format": time_format, "entity": entity, "amount": amount}
    lists |= {"blocked_values": blocked_value, "allowed_values": allowed_value}
    told = write_template(data, given | lists, overrides or [], output)
    show("\n".join(told.lines))
    return {"config": output, "guessed": told.guessed, "faults": told.faults}


@command
def run(
    config: ConfigFile, overrides: Overrides = None, dry_run: DryRun = False, force: Force = False
) -> Facts:
    """Prepare, tune, pretrain, finetune and report. Finished work is not redone."""
    return _run(config, overrides, study=False, dry_run=dry_run, force=force)


@command
def study(config: ConfigFile, overrides: Overrides = None, dry_run: DryRun = False) -> Facts:
    """Measure AP against the size of the Control Group."""
    return _run(config, overrides, study=True, dry_run=dry_run)


def _run(
    config: str, overrides: list[str] | None, *, study: bool, dry_run: bool, force: bool = False
) -> Facts:
    from fraud_models.cli.pipeline import Pipeline

    pipeline = Pipeline.open(config, overrides, study=study)
    if dry_run:
        from fraud_models.cli.dry_run import show_estimate

        return {"workdir": pipeline.workdir, "estimated_seconds": show_estimate(pipeline)}
    return pipeline.run(force=force)


def _add_stage(name: str, description: str) -> None:
    def stage(config: ConfigFile, overrides: Overrides = None) -> Facts:
        from fraud_models.cli.pipeline import Pipeline

        return Pipeline.open(config, overrides).run([name])

    app.command(name, help=description)(with_json_option(stage))


_add_stage("prepare", "Build the cg, no_cg and unlabelled Delta tables with Spark.")
_add_stage("tune", "Search LightGBM's settings with Ray Tune.")
_add_stage("pretrain", "Pre-train the networks' encoders.")
_add_stage("finetune", "Train the networks.")


@command
def report(config: ConfigFile, overrides: Overrides = None, force: Force = False) -> Facts:
    """Compare the trained models, and publish the best one."""
    from fraud_models.cli.pipeline import Pipeline

    return Pipeline.open(config, overrides).run(["report"], force=force)


@command
def export(
    config: ConfigFile,
    model: Annotated[str, Argument(help="One of the run's models, such as lgbm-sr.")],
    output: Annotated[str, Option("--output", "-o", help="A new folder, or a bundle to replace.")],
    overrides: Overrides = None,
    force: Force = False,
) -> Facts:
    """Write the bundle of any trained model, refitted as the winner is."""
    from fraud_models.cli.pipeline import Pipeline
    from fraud_models.storage.location import Location

    return Pipeline.open(config, overrides).export(model, Location(output), force=force)


@command
def explore(config: ConfigFile, overrides: Overrides = None) -> Facts:
    """Plan a Control Group that costs less, from a finished run."""
    from fraud_models.cli.pipeline import Pipeline

    return Pipeline.open(config, overrides).explore()


@command
def register(config: ConfigFile, overrides: Overrides = None) -> Facts:
    """Log the published model to MLflow, if that failed when it was released."""
    from fraud_models.cli.pipeline import Pipeline

    return Pipeline.open(config, overrides).register()


command(scoring.score)
command(scoring.embed)
command(scoring.drift)
command(scoring.serve)
command(daily.backtest)
command(daily.update)
command(daily.rollback)
command(daily.erase)


def _show_error(text: str) -> None:
    from fraud_models.cli.terminal import show_error

    show_error(text)


def _show_said(kind: str, text: str) -> None:
    from fraud_models.cli.terminal import show_said

    show_said(kind, text)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with printing_outcome(sys.argv[1:]), exit_on_fault(_show_error), shown_by(_show_said):
        app()
