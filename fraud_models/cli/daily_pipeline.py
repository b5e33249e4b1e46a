"""The steps of a backtest, an update, a rollback and an erasure, in order."""

import shutil
from datetime import date

from fraud_models.bundle.manifest import CALIBRATION_FILE, Contents
from fraud_models.cli.json_output import Facts
from fraud_models.cli.pipeline import Pipeline, bundle_facts
from fraud_models.cli.terminal import show, show_backtest
from fraud_models.data.sources.inputs import Inputs, check_apart
from fraud_models.evaluation.decisions.calibration import UNCHANGED, Calibration
from fraud_models.lifecycle.backtest import pending_strategies, scored_days
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.loading import Load
from fraud_models.lifecycle.releases import Releases
from fraud_models.lifecycle.removal.erase import erase, listed_values
from fraud_models.lifecycle.removal.purge import expire
from fraud_models.lifecycle.update import has_news
from fraud_models.storage.layout import BACKTEST, DAILY, MODEL


class DailyPipeline(Pipeline):
    def backtest(self) -> Facts:
        from fraud_models.report.backtest import gather_backtest

        inputs = Inputs.open(self.config)
        with self.exclusive():
            try:
                self._load(Load.of(self.config, inputs, None), [])
                days = Days.open(self.config, BACKTEST)
                if scored_days(days) and pending_strategies(days):
                    self.start("ray_jobs.backtest", [], "ray.log")
                return self.publish_page(BACKTEST, gather_backtest(days), show_backtest)
            finally:
                if self.config.daily.retention:  # a backtest has had to copy rows that are older
                    (self.workdir / BACKTEST).delete()

    def update(self, as_of: date, *, force: bool) -> Facts:
        self.check_mlflow()
        inputs = Inputs.open(self.config)
        with self.exclusive():
            load, releases = Load.of(self.config, inputs, as_of, force=force), Releases.open(self.config)
            arguments = [f"--as-of={as_of}", *["--force"] * force]
            before, published = releases.day, releases.published()
            try:
                if releases.is_withdrawn(as_of) and not force:
                    show(
                        f"The update for {releases.withdrawn} was rolled back. Give a later day, or add --force."
                    )
                    return self._update_facts(releases, published)
                if not before or before < as_of:
                    self._load(load, arguments)
                    if has_news(Days.open(self.config, DAILY), releases):
                        self.start("ray_jobs.update", arguments, "ray.log")
                        releases = Releases.open(self.config)
                releases.publish()
            finally:
                expire(self.config, as_of)
            self.log_to_mlflow()
        if Calibration(**releases.current().json(CALIBRATION_FILE)) == UNCHANGED:
            show(
                "Too few frauds have been scored yet to calibrate the model, or to judge a precision.",
                style="yellow",
            )
        if releases.day and releases.day < as_of:
            show(
                f"The source has no row for the last days yet, so the model stays at {releases.day}.",
                style="yellow",
            )
        show(
            f"Model for {releases.day}{', unchanged' if releases.day == before else ''}: {self.workdir / MODEL}"
        )
        return self._update_facts(releases, published)

    def _update_facts(self, releases: Releases, before: Contents | None) -> Facts:
        facts = bundle_facts(self.workdir / MODEL)
        changed = not before or before.release != facts["release"]
        return facts | {"changed": changed, "checks": releases.stack[-1].findings}

    def roll_back(self) -> Facts:
        with self.exclusive():
            release = Releases.open(self.config).roll_back()
        which = f"the model for {release.name}" if release.is_update else "the earlier model"
        show(f"Back at {which}: {self.workdir / MODEL}")
        self.log_to_mlflow()
        return bundle_facts(self.workdir / MODEL)

    def erase(self, values: dict[str, list[str]], tables: dict[str, str | None]) -> Facts:
        check_apart(self.config)
        given = {kind: values[kind] + listed_values(self.config, kind, tables[kind]) for kind in values}
        with self.exclusive():
            for log in self.logs.glob("*.log"):  # an error message may have quoted a value
                log.unlink()
            shutil.rmtree(self.logs / "ray", ignore_errors=True)
            erasure = erase(self.config, given["id"], given["entity"])
        show(f"Erased {len(erasure.ids):,} row(s). What was named will not be read from the source again.")
        if erasure.n_not_found:
            show(
                f"{erasure.n_not_found:,} of the values were in no table: they are unknown, erased already, or expired."
            )
        for folder, surely in erasure.models.items():
            show(f"{'Trained on them' if surely else 'May have trained on them'}: {folder}")
        if erasure.models:
            show(
                "These models stay as they are. To train without the rows, run again, or delete "
                f"{self.workdir / DAILY} and update."
            )
        else:
            show("No model here trained on them.")
        models = [{"model": folder, "certain": surely} for folder, surely in erasure.models.items()]
        return {"rows": len(erasure.ids), "not_found": erasure.n_not_found, "trained_on_them": models}

    def _load(self, load: Load, arguments: list[str]) -> None:
        if not load.is_done:
            for note in load.check_columns():
                show(note)
            self.start("spark_jobs.build_days", arguments, "spark.log")
