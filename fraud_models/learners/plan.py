"""The work that a configuration asks for, as stages. Every job derives the same plan, and does its part."""

from dataclasses import dataclass
from typing import TypeVar

from fraud_models.config.models import (
    BASELINE,
    DEFAULT_MODELS,
    DEFAULT_STUDY_MODELS,
    PAPER_MODELS,
    PAPER_STUDY_MODELS,
)
from fraud_models.config.schema import Config
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import Subset, count
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.learners.recipes import fit_of
from fraud_models.learners.work import Blending, Boosting, Finetuning, Fit, Work

W = TypeVar("W", bound=Work)


@dataclass(frozen=True)
class Plan:
    config: Config
    tables: Tables
    fits: list[Fit]

    @staticmethod
    def of(config: Config, tables: Tables) -> "Plan":
        usual = PAPER_MODELS if config.paper else DEFAULT_MODELS
        names = config.models or [name for name in usual if name != BASELINE or tables.has_rows("cg")]
        return Plan(
            config, tables, [fit_of(config, tables, n, seed) for n in names for seed in config.run_seeds]
        )

    @staticmethod
    def of_study(config: Config, tables: Tables) -> "Plan":
        """Every model at each share of the Control Group. A seed also draws its own subset."""
        if not tables.has_rows("cg"):
            raise InputError(
                "A study shrinks the Control Group, and this data has none. Set data.control_group."
            )
        fits = [
            fit_of(config, tables, name, seed, Subset(share, seed) if share < 1 else None)
            for name in config.models or (PAPER_STUDY_MODELS if config.paper else DEFAULT_STUDY_MODELS)
            for share in config.study.all_shares
            for seed in config.run_seeds
        ]
        return Plan(config, tables, [fit for fit in fits if _can_train(tables, fit.work)])

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(fit.model for fit in self.fits))

    @property
    def baseline(self) -> str:
        return BASELINE if BASELINE in self.models else self.models[0]

    def work(self, kind: type[W]) -> dict[W, str]:
        """Each distinct piece of work of one kind, with the first model that needs it."""
        found: dict[W, str] = {}
        for fit in self.fits:
            for work in fit.work.with_needs():
                if isinstance(work, kind):
                    found.setdefault(work, fit.model)
        return found

    def pending(self, kind: type[W]) -> dict[W, str]:
        return {work: model for work, model in self.work(kind).items() if not work.stage(self.tables).done}


def _can_train(tables: Tables, work: Boosting | Finetuning | Blending) -> bool:
    needed = [work.train, evaluation_rows(tables, "valid", work.train.subset)]
    return all(count(tables, rows.with_label(label)) for rows in needed for label in (0, 1))
