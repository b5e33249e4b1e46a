"""Prints what a run would do, and about how long it would take."""

import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from fraud_models.cli.pipeline import Pipeline
from fraud_models.cli.terminal import in_words, show, show_table
from fraud_models.data.erased import ERASED
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.rows import count
from fraud_models.data.tables.tables import tables_are_current
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.trees.learner import Search
from fraud_models.learners.work import Work
from fraud_models.lifecycle.estimate import Estimator
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.speeds import Pace, time_networks, time_trees
from fraud_models.storage.layout import DRY_RUN


def show_estimate(pipeline: Pipeline) -> float:
    """Counting and timing need the tables. If they are not built yet, that is done in a scratch folder."""
    inputs = Inputs.open(pipeline.config)
    with pipeline.exclusive():
        if tables_are_current(pipeline.config, inputs.versions):
            return _show(pipeline.plan())
        folder = pipeline.workdir / DRY_RUN
        overrides = [
            *pipeline.overrides,
            f"workdir={json.dumps(folder.uri, ensure_ascii=False)}",
            "refit=false",
        ]
        scratch = Pipeline.open(pipeline.config_file, overrides, study=pipeline.study)
        scratch.hold = pipeline.hold
        try:
            for file in (pipeline.workdir / ERASED).files():  # so that erased rows stay out here too
                (folder / ERASED / file.base_name).write((pipeline.workdir / ERASED / file.base_name).read())
            scratch.prepare(inputs)
            return _show(scratch.plan())
        finally:
            folder.delete()


def _show(plan: Plan) -> float:
    show("Timing a few steps of each model ...")
    tables, estimator = plan.tables, Estimator(plan.config.resources.n_cores, Pace.measure())
    for measure, kind in ((time_trees, Search), (time_networks, NetworkWork)):
        if plan.pending(kind):
            # Apart, because torch and LightGBM each bring an OpenMP runtime, and on macOS two crash.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                estimator.speeds |= process.submit(measure, plan).result()

    steps = defaultdict(list)
    for work, model in plan.pending(Work).items():
        steps[model, work.kind].append(work)
    table = []
    for (model, step), works in steps.items():
        seconds = sum(estimator.core_seconds(work, tables) for work in works) / estimator.n_cores
        n_rows = count(tables, works[-1].train)
        table.append([model, step, str(len(works)), f"{n_rows:,}", _described(works[-1]), in_words(seconds)])
    show_table(["Model", "Step", "Runs", "Rows", "Each run", "Time"], table)
    total = estimator.training_seconds(plan)
    show(
        f"Estimated training time on this machine: {in_words(total)}. Early stopping may shorten it.",
        style="bold",
    )
    if plan.config.time_budget:
        show("A run will cut whatever does not fit into time_budget.")
    show(
        "Nothing was trained. Finished work is left out, as is the winner's refit, and shared work counts once."
    )
    return total


def _described(work: Work) -> str:
    if isinstance(work, NetworkWork):
        return f"{'up to ' if work.schedule.patience else ''}{work.schedule.epochs} epochs"
    if isinstance(work, Search):
        return f"{work.n_trials} trials"
    return "from saved scores" if work.engine == "driver" else "one fit"
