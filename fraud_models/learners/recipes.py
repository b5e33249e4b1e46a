"""From a model's name and the configuration to its work."""

import math
from dataclasses import replace

from fraud_models.config.models import (
    MODELS,
    Blend,
    Network,
    RowSet,
    Trees,
)
from fraud_models.config.schema import Config, Training
from fraud_models.data.tables.populations import evaluation_rows, is_unbiased, rows_of
from fraud_models.data.tables.rows import Rows, Subset, count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.networks.architecture import Architecture, architecture
from fraud_models.learners.networks.training.schedule import ObjectiveName, Schedule, schedule
from fraud_models.learners.work import (
    Blending,
    Boosting,
    Finetuning,
    Fit,
    Imputing,
    Pretraining,
    Search,
    rows_an_epoch,
)

MIN_ROWS_TO_PRUNE = 10_000  # on fewer rows, a whole trial costs little more than starting one
GENUINE_PER_FRAUD = 15  # in an epoch of a network that trains on all traffic
_NARROWER_SPACE = 4  # ours needs so many times fewer trials than the paper's


def fit_of(config: Config, tables: Tables, name: str, seed: int, subset: Subset | None = None) -> Fit:
    model = MODELS[name]
    work: Boosting | Finetuning | Blending
    if isinstance(model, Blend):
        members = tuple(_single(config, tables, member, seed, subset) for member in model.members)
        work = Blending(seed, members[0].train, members)
    else:
        work = _single(config, tables, name, seed, subset)
    return Fit(name, work, subset.share if subset else 1.0)


def _single(
    config: Config, tables: Tables, name: str, seed: int, subset: Subset | None
) -> Boosting | Finetuning:
    model, imputing = MODELS[name], None
    assert not isinstance(model, Blend)
    train, valid = (evaluation_rows(tables, split, subset) for split in ("train", "valid"))
    if model.imputed:
        # With no unlabelled row, or no unbiased one to learn from, it trains on the labelled rows as they are.
        train, valid = (rows_of(tables, "labelled", split, subset=subset) for split in ("train", "valid"))
        if is_unbiased(tables) and tables.count("unlabelled", "train"):
            imputing = _imputing(config, subset)
            stage = imputing.stage(tables).name
            train, valid = (Rows("all", split, True, subset, imputed=stage) for split in ("train", "valid"))
    if isinstance(model, Trees):
        n_trials, max_trees = config.search.trials, config.search.max_trees
        if model.imputed:
            n_trials = math.ceil(n_trials / _NARROWER_SPACE)
            return Boosting(
                seed, train, Search(config.seed, train, valid, n_trials, True, max_trees, "ours", imputing)
            )
        train = rows_of(tables, model.rows, "train", weighted=model.weighted, subset=subset)
        prunes = not config.paper and count(tables, train) >= MIN_ROWS_TO_PRUNE
        return Boosting(seed, train, Search(config.seed, train, valid, n_trials, prunes, max_trees))

    paper = config.paper and not model.imputed
    share = (
        min(GENUINE_PER_FRAUD * _telling_rows(tables, train) / count(tables, train), 1)
        if model.imputed
        else 1
    )
    plan = _schedule(config, config.finetune, "supervised", model, rows_an_epoch(tables, train, share))
    shape, start = _architecture(config, model), _pretraining(config, tables, model, seed, subset)
    return Finetuning(
        seed, train, "supervised", shape, plan, paper, valid, start, model.size, imputing, genuine_share=share
    )


def _imputing(config: Config, subset: Subset | None) -> Imputing:
    data, train = config.data, Rows("all", "train", subset=subset)
    # The paper's weights do not say how many unlabelled rows a labelled one stands for.
    if data.blocked and (data.label_probability or not config.paper):
        return Imputing(config.seed, train, "decision")
    return Imputing(config.seed, train, "probability" if data.label_probability else "cg")


def _telling_rows(tables: Tables, rows: Rows) -> int:
    """Frauds, and rows with a soft label."""
    return count(tables, rows) - count(tables, rows.with_label(0))


def _pretraining(
    config: Config, tables: Tables, model: Network, seed: int, subset: Subset | None
) -> Pretraining | None:
    if model.pretraining is None:
        return None
    by_table_2: RowSet = "labelled" if model.size == "large" else "cg_plus_frauds"
    name = config.pretrain.rows or (by_table_2 if config.paper else "all")
    if model.pretraining == "dml":  # it learns from labels, so those that a study drops must leave it too
        train = rows_of(tables, "labelled" if name == "all" else name, "train", subset=subset)
    else:
        train = rows_of(tables, name, "train")
    plan = _schedule(config, config.pretrain, model.pretraining, model, count(tables, train))
    shape = _architecture(config, model)
    # The paper repeats each whole run. By default, one pre-trained encoder serves every seed.
    return Pretraining(
        seed if config.paper else config.seed, train, model.pretraining, shape, plan, config.paper
    )


def _architecture(config: Config, model: Network) -> Architecture:
    shape = architecture(model.size, paper=config.paper and not model.imputed)
    return shape if config.networks.dropout else replace(shape, attention_dropout=0, ffn_dropout=0)


def _schedule(
    config: Config, given: Training, objective: ObjectiveName, model: Network, n_rows: int
) -> Schedule:
    changes = given.model_dump(include=set(Training.model_fields), exclude_none=True)
    changes["mixed_precision"] = config.networks.mixed_precision
    if given.epochs:  # an epoch that the user asks for is a whole one
        changes["max_steps_per_epoch"] = None
    return replace(
        schedule(objective, model.size, paper=config.paper and not model.imputed, n_rows=n_rows), **changes
    )
