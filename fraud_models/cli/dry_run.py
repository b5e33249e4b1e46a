"""Prints what a run would do, and about how long it would take."""

import json
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from fraud_models.cli.estimate import Estimate, estimate_networks, estimate_trees
from fraud_models.cli.pipeline import Pipeline
from fraud_models.cli.terminal import show, show_table
from fraud_models.data.erased import ERASED
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.rows import count
from fraud_models.data.tables.tables import tables_are_current
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan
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
    n_cores = plan.config.resources.cpus or os.cpu_count() or 1
    pending = plan.pending(Work)
    estimates: dict[Work, Estimate] = {}
    for estimate, networks in ((estimate_trees, False), (estimate_networks, True)):
        if works := [work for work in pending if isinstance(work, NetworkWork) == networks]:
            # Apart, because torch and LightGBM each bring an OpenMP runtime, and on macOS two crash.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                estimates |= zip(
                    works, process.submit(estimate, plan.tables, works, n_cores).result(), strict=True
                )

    steps = defaultdict(list)
    for work, model in pending.items():
        steps[model, work.kind].append(work)
    table = []
    for (model, step), works in steps.items():
        n_rows, seconds = count(plan.tables, works[-1].train), sum(estimates[w].seconds for w in works)
        table.append(
            [model, step, str(len(works)), f"{n_rows:,}", estimates[works[-1]].described, in_words(seconds)]
        )
    show_table(["Model", "Step", "Runs", "Rows", "Each run", "Time"], table)
    total = sum(estimate.seconds for estimate in estimates.values())
    show(
        f"Estimated training time on this machine: {in_words(total)}. Early stopping may shorten it.",
        style="bold",
    )
    show(
        "Nothing was trained. Finished work is left out, as is the winner's refit, and shared work counts once."
    )
    return total


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
