"""The two bundles of a run's model: the one that was tested, and the one that ships, trained on every mature row."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from fraud_models.bundle.manifest import Contents
from fraud_models.data.checks.counts import OF_TEST_ROWS
from fraud_models.data.checks.finding import Finding
from fraud_models.data.tables.rows import Rows, count, read_columns
from fraud_models.data.tables.tables import RECENT, SPLITS, Tables
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.calibration import fit_calibration
from fraud_models.learners.work import Task, read_scores
from fraud_models.lifecycle.carry_over import carried_over, on_new_scale
from fraud_models.lifecycle.choice import Choice, require_trained
from fraud_models.lifecycle.gate import beats_guessing, not_worse
from fraud_models.lifecycle.model_card import TrackRecord
from fraud_models.lifecycle.packaging import MIN_THRESHOLD_ROWS, Rules, Traffic, make_bundle
from fraud_models.lifecycle.plan import Fit, Plan, Train
from fraud_models.lifecycle.trained import Scored, Trained
from fraud_models.progress import say
from fraud_models.storage.layout import REFIT


@dataclass(frozen=True)
class Shipment:
    bundle: Contents
    findings: list[Finding]  # for the gate
    facts: dict[str, Any]  # for the report


@dataclass(frozen=True)
class Candidate:
    """One model of a finished comparison, with its best seed."""

    choice: Choice
    name: str

    @staticmethod
    def of(plan: Plan, name: str | None = None) -> "Candidate":
        """By default, the winner."""
        choice = Choice(plan)
        return Candidate(choice, name or choice.winner)

    @property
    def _plan(self) -> Plan:
        return self.choice.plan

    @cached_property
    def refit_plan(self) -> Plan:
        config, seed = self._plan.config, self._fit.work.seed
        tables, settings = Tables.open(config, REFIT), self.choice.recipe(self.name).settings or {}
        if tables.manifest["sources"] != self._plan.tables.manifest["sources"]:
            raise InputError(
                "The tables for the refit are of another version of the source. Run `tabfraud prepare`."
            )
        tested = self._fit.work.stage(self._plan.tables).folder.uri
        task = Task(
            config, tables, seed, train=SPLITS, valid=None, test=None, settings=settings, encoders=tested
        )
        return Plan(config, tables, [Fit.of(self.name, task)])

    @cached_property
    def tested_bundle(self) -> Contents:
        """Nothing in it has seen a test row."""
        config, tables = self._plan.config, self._plan.tables
        traffic = Traffic.of(config, tables, self.tested_model, "valid")
        rules = Rules.fit(config, fit_calibration(**vars(self._valid)), self._valid, traffic)
        lineage = self._lineage(self._plan, self._fit, "valid")
        return make_bundle(
            config,
            tables,
            self.name,
            self.tested_model,
            rules,
            traffic=traffic,
            profile_on="train",
            lineage=lineage,
            record=TrackRecord(
                "train", self._valid, "the validation period, on which it was tuned", self._checks
            ),
        )

    def ship(self) -> Shipment:
        config, tables = self._plan.config, self._plan.tables
        if not config.refit:
            facts = {"refit": False, **self._seen(self._plan, self._fit)}
            return Shipment(self.tested_bundle, [beats_guessing(self._valid)], facts)
        require_trained(plan := self.refit_plan)
        (fit,), tested = plan.fits, self.tested_model
        model = Trained.of_stage(fit.work.stage(plan.tables), plan.tables.transform, config.resources.cpus)
        # Each on its own tables, since only the refit's tell the latest categories apart.
        test = tested.on(tables, "test", model.affordable_rows())
        learned = model.on(plan.tables, "test", model.affordable_rows(), like=tables)
        assert test and learned  # noqa: PT018
        if count(plan.tables, Rows("all", RECENT)) >= MIN_THRESHOLD_ROWS:  # too young to have been learned
            forward = expected = Traffic.of(config, plan.tables, model, RECENT)
        else:
            forward = Traffic.of(config, tables, tested, "test")
            expected = on_new_scale(
                unseen=Traffic.of(config, tables, tested, "valid"),
                learned=_learned_traffic(self._plan, self._fit, "train"),
                newly_learned=_learned_traffic(plan, fit, "test"),
            )
        rules, facts = carried_over(config, self._valid, test, forward=forward, expected=expected)
        check = "The refitted model is no worse than the tested one"
        findings = [
            beats_guessing(self._valid + test),
            not_worse(
                check,
                "On the test rows",
                ("refitted", replace(test, margins=learned.margins)),
                ("tested", test),
            ),
        ]
        judged = "the test period, before the model was trained again to include it"
        record = TrackRecord(SPLITS, test, judged, tables.manifest["checks"] + list(map(asdict, findings)))
        lineage = self._lineage(plan, fit, "test") | {"refit": True}
        bundle = make_bundle(
            config,
            plan.tables,
            self.name,
            model,
            rules,
            traffic=expected,
            profile_on="test" if tables.derivation.history else SPLITS,  # the first rows have no past
            lineage=lineage,
            record=record,
        )
        return Shipment(bundle, findings, {"refit": True, **self._seen(plan, fit), **facts})

    @property
    def _checks(self) -> list[dict[str, Any]]:
        """Those that do not count the test rows."""
        return [each for each in self._plan.tables.manifest["checks"] if each["check"] not in OF_TEST_ROWS]

    @cached_property
    def _fit(self) -> Fit:
        return self.choice.best_fit(self.name)

    @cached_property
    def tested_model(self) -> Trained:
        tables = self._plan.tables
        return Trained.of_stage(
            self._fit.work.stage(tables), tables.transform, self._plan.config.resources.cpus
        )

    @cached_property
    def _valid(self) -> Scored:
        tables, work = self._plan.tables, self._fit.work
        rows = read_columns(tables, dict(work.scored)["valid"])
        return Scored(
            read_scores(work.stage(tables), "valid"), rows["label"].to_numpy(), rows["weight"].to_numpy()
        )

    def _lineage(self, plan: Plan, fit: Fit, last_split: str) -> dict[str, Any]:
        times = plan.tables.manifest.get("times", {})
        return {
            "stage": fit.work.stage(plan.tables).name,
            "seed": fit.work.seed,
            "split": self._plan.tables.manifest["split"]["described"],
            "recipe": asdict(self.choice.recipe(self.name)),
            "n_rows": count(plan.tables, Rows("all", SPLITS[: SPLITS.index(last_split) + 1])),
            "since": times["train"][0] if times else None,
            "until": times[last_split][1] if times else None,
        }

    @staticmethod
    def _seen(plan: Plan, fit: Fit) -> dict[str, Any]:
        """The rows that a fit learned from."""
        tables, rows = plan.tables, fit.work.train
        since, until = tables.time_range(rows.period)
        return {
            "described": rows.described,
            "rows": count(tables, rows),
            "frauds": count(tables, rows.with_label(1)),
            "times": [since, until] if since else None,
        }


def _learned_traffic(plan: Plan, fit: Fit, period: str) -> Traffic:
    config, tables = plan.config, plan.tables
    model = Trained.of_stage(fit.work.stage(tables), tables.transform, config.resources.cpus, by_fold=True)
    return Traffic.of(config, tables, model, period)


def refit(plan: Plan, train: Train, model: str | None = None) -> None:
    """Trains the winner, or another model, again. It does nothing until every model of the plan is trained."""
    if (
        plan.config.refit
        and plan.finish()
        and not (candidate := Candidate.of(plan, model)).refit_plan.finish()
    ):
        say("note", f"Training {candidate.name} again, on every row that is old enough to have a label.")
        train(candidate.refit_plan)
