"""The stages of a run, in order. Each engine starts at most once, and not at all if its work is done."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from fraud_models.bundle.manifest import Contents
from fraud_models.cli.json_output import Facts
from fraud_models.cli.supervise import Deadline, OutOfTimeError, supervise
from fraud_models.cli.terminal import in_words, show, show_results, show_verdict
from fraud_models.config.load import load_config
from fraud_models.config.models import MODELS, TREES
from fraud_models.config.schema import Config
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables, tables_are_current
from fraud_models.errors import InputError, TabfraudError
from fraud_models.job import RAY_STAGES
from fraud_models.lifecycle.cuts import Cuts
from fraud_models.lifecycle.plan import Plan
from fraud_models.report.publish import check_export, is_reported, publish_model, publish_report
from fraud_models.storage.layout import EXPLORATION, LOGS, MODEL, REPORT, RESULTS, STUDY
from fraud_models.storage.location import Location
from fraud_models.storage.lock import Hold, exclusive
from fraud_models.storage.stage import fingerprint
from fraud_models.toolchain import cache_folder

_MLFLOW_JOB: tuple[str, list[str], str] = ("fraud_models.tracking.log", [], "mlflow.log")
_OVERRUN = 0.04  # of `time_budget`, by which a job may be late before it is stopped
_LEADERBOARD = (
    "name",
    "test_ap",
    "test_ap_sd",
    "test_ap_interval",
    "valid_ap",
    "difference",
    "difference_interval",
)


@dataclass
class Pipeline:
    config_file: str
    overrides: Sequence[str]
    config: Config
    study: bool = False
    hold: Hold = field(default_factory=Hold)  # on the work directory, for the jobs to share
    started: float = field(default_factory=time.time)
    deadline: Deadline | None = None  # of a whole run with `time_budget`

    @classmethod
    def open(cls, config_file: str, overrides: Sequence[str] | None, *, study: bool = False) -> Self:
        # A study ships no model.
        overrides = [
            *(overrides or ()),
            *["refit=false", "time_budget=null"] * study,
        ]
        return cls(config_file, overrides, load_config(config_file, overrides), study)

    @property
    def workdir(self) -> Location:
        return Location(self.config.workdir)

    def run(
        self, stages: Sequence[str] = ("prepare", *RAY_STAGES, "report"), *, force: bool = False
    ) -> Facts:
        self.check_mlflow()
        inputs = Inputs.open(self.config) if "prepare" in stages else None
        with self.exclusive():
            if inputs and "report" in stages and self.config.time_budget:
                self._run_within(self.config.time_budget.total_seconds(), inputs)
                return {"workdir": self.workdir} | self.report(force=force)
            if inputs:
                self.prepare(inputs, then_train="finetune" in stages)
            else:
                self._say_if_source_changed()
            if on_ray := [stage for stage in stages if stage in RAY_STAGES]:
                self.train(on_ray)
            return {"workdir": self.workdir} | (self.report(force=force) if "report" in stages else {})

    def _run_within(self, seconds: float, inputs: Inputs) -> None:
        """All but the report. Whatever overruns is stopped, and the run goes on with what is finished."""
        from fraud_models.lifecycle.estimate import least_seconds
        from fraud_models.lifecycle.speeds import Pace

        config, end = self.config, self.started + seconds
        tables = Tables.open(config) if tables_are_current(config, inputs.versions) else None
        cuts = tables and Cuts.read(config, tables)
        self.deadline = Deadline(end, _OVERRUN * seconds)
        if not (cuts and cuts.final and self.plan().finish()):
            if seconds < (least := least_seconds(config, None if tables else inputs, Pace.measure())):
                raise InputError(
                    f"time_budget is too small for any model: this table needs at least {in_words(least)} on this "
                    "machine. Raise it, or remove it."
                )
            with suppress(OutOfTimeError):
                self.prepare(inputs, then_train=True)
                self.start("ray_jobs.launch", [f"--until={end}"], "ray.log")
            tables = Tables.open(config) if tables_are_current(config, inputs.versions) else None
            cuts = tables and Cuts.read(config, tables)
        if not (tables and cuts and Plan.of(cuts.applied_to(config), tables).finish()):
            raise InputError(
                "time_budget ran out before the first model was trained. Finished work is kept, so the same command "
                "goes on from there, if the tables were built. Otherwise raise time_budget."
            )
        (cuts := replace(cuts, final=True)).write(config, tables)
        self.deadline = replace(self.deadline, at=end - cuts.report_seconds)
        try:
            if not is_reported(self.plan()):
                self.refit()
        except OutOfTimeError:
            replace(cuts, settings=cuts.settings | {"refit": False}).write(config, tables)
        self.deadline = None

    def prepare(self, inputs: Inputs, *, then_train: bool = False) -> None:
        if tables_are_current(self.config, inputs.versions):
            show("The tables are up to date.")
        else:
            for note in inputs.check_columns(self.config):
                show(note)
            if then_train and self._asks_for_workers():  # refused now, not after Spark's minutes
                self.start("ray_jobs.check_resources", [], "ray.log")
            self.start("spark_jobs.build_tables", [], "spark.log")

    def _say_if_source_changed(self) -> None:
        """A single stage keeps to the version that `prepare` pinned, and need not reach the source at all."""
        pinned = Tables.open(self.config).manifest["sources"]
        with suppress(InputError, OSError):
            if Inputs.open(self.config).versions != pinned:
                show(
                    "The source has changed since the tables were built, and this stage reads the tables. "
                    "`tabfraud run` takes in the change.",
                    style="yellow",
                )

    def _asks_for_workers(self) -> bool:
        resources, models = self.config.resources, self.config.models
        only_trees = models and all(MODELS[name].learner == TREES for name in models)
        return bool(resources.workers or resources.gpu) and not only_trees

    def plan(self) -> Plan:
        return (
            Plan.of_study(self.config, Tables.open(self.config)) if self.study else Plan.of_run(self.config)
        )

    def train(self, stages: Sequence[str]) -> None:
        if self.plan().pending_in(stages):
            self.start("ray_jobs.launch", ["--study"] * self.study + ["--stages", *stages], "ray.log")
        else:
            show(
                "Every model is trained already."
                if self.plan().finish()
                else "This stage has nothing left to do."
            )

    def refit(self, model: str | None = None) -> None:
        """Of the winner, by default. The job that trained the last model has usually done it."""
        from fraud_models.lifecycle.refit import Candidate

        if (plan := self.plan()).config.refit and not (
            candidate := Candidate.of(plan, model)
        ).refit_plan.finish():
            self.start("ray_jobs.launch", [f"--refit={candidate.name}"], "ray.log")

    def export(self, model: str, folder: Location, *, force: bool = False) -> Facts:
        with self.exclusive():
            check_export(self.plan(), model, folder)
            self.refit(model)
            publish_model(self.plan(), model, folder, force=force)
        show(f"Model: {folder}")
        return bundle_facts(folder)

    def report(self, *, force: bool = False) -> Facts:
        if self.study:
            from fraud_models.report.study import gather_study

            return self.publish_page(STUDY, gather_study(self.plan()), show_verdict)
        if not is_reported(plan := self.plan()):
            self.refit()
        show_results(results := publish_report(plan, force=force))
        self.log_to_mlflow()
        show(f"Model:  {self.workdir / MODEL}")
        show(f"Report: {self.workdir / REPORT}")
        entries = results["models"] + results["existing_scores"]
        return {
            **bundle_facts(self.workdir / MODEL),
            **{key: results[key] for key in ("recommended", "baseline", "verdict", "time_budget")},
            "leaderboard": [{key: entry[key] for key in _LEADERBOARD} for entry in entries],
            "report": self.workdir / REPORT,
            "results": self.workdir / RESULTS,
        }

    def explore(self) -> Facts:
        from fraud_models.report.exploration import gather_exploration

        with self.exclusive():
            results = gather_exploration(self.plan())
            return self.publish_page(EXPLORATION, results, show_verdict) | {"plan": results["plan"]}

    def publish_page(
        self, name: str, results: dict[str, Any], summarise: Callable[[dict[str, Any]], None]
    ) -> Facts:
        from fraud_models.report.page import render

        page, figures = self.workdir / f"{name}.html", self.workdir / f"{name}.json"
        page.write(render(f"{name}.html.j2", results))
        figures.write_json(results)
        summarise(results)
        show(f"Report: {page}")
        return {"verdict": results["verdict"], "report": page, "results": figures}

    def check_mlflow(self) -> None:
        if self.config.mlflow and not find_spec("mlflow"):
            raise InputError("The key `mlflow` needs MLflow. Install tabfraud with its extra `mlflow`.")

    def log_to_mlflow(self) -> None:
        """After the release, and in a process of its own, so that nothing that goes wrong there can undo it."""
        if self.config.mlflow:
            try:
                self.start(*_MLFLOW_JOB)
            except TabfraudError as error:
                show(
                    f"Warning: The model is published, but not in MLflow. {error} `tabfraud register` tries again.",
                    style="yellow",
                )

    def register(self) -> Facts:
        if not self.config.mlflow:
            raise InputError("Set mlflow.tracking_uri, the server at which to register the model.")
        self.check_mlflow()
        with self.exclusive():
            facts = bundle_facts(self.workdir / MODEL)
            self.start(*_MLFLOW_JOB)
        return facts

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with exclusive(self.workdir) as self.hold:
            yield

    @property
    def logs(self) -> Path:
        if self.workdir.is_local:
            return Path(self.workdir.path) / LOGS
        return cache_folder() / "logs" / fingerprint(self.workdir.uri)

    def start(self, module: str, arguments: list[str], log: str) -> None:
        settings = [f"--set={override}" for override in self.overrides]
        supervise(
            module,
            [Location(self.config_file).uri, *settings, *arguments],
            self.logs / log,
            self.hold,
            self.deadline,
        )


def bundle_facts(folder: Location) -> Facts:
    bundle = Contents.read(folder)
    return {
        "model": folder,
        "name": bundle.manifest["name"],
        "release": bundle.release,
        "day": bundle.manifest["lineage"].get("day"),
    }
