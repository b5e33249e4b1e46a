"""The machine is said to be a thousand times slower than it is, so the real clock decides nothing."""

import shlex
import time
from dataclasses import replace

import numpy as np
import pytest

from fraud_models.config.load import load_config
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.work import Work, read_scores
from fraud_models.lifecycle.budget import Budget
from fraud_models.lifecycle.cuts import Cuts
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.lifecycle.speeds import Pace, network_kind
from fraud_models.storage.location import Location

SLOWER = 1000


@pytest.fixture
def spend(finished, tmp_path):
    tables = replace(finished.tables, stages=Location(str(tmp_path)) / "stages")

    def configured(*overrides):
        file = str(Location(finished.config.workdir).parent / "run.yaml")
        return load_config(file, [f"workdir={tmp_path}", "pretrain.epochs=null", *overrides])

    def spend(seconds, *overrides, a_row=1e-5, train=train_here):
        config = configured("time_budget=1h", *overrides)

        def time_networks(plan):
            return {network_kind(work): SLOWER * a_row for work in plan.work(NetworkWork)}

        until = time.time() + SLOWER * seconds
        Budget(config, tables, until, train, time_networks, 2, lambda: Pace(SLOWER, SLOWER)).spend()
        cuts = Cuts.read(config, tables)
        return cuts, Plan.of(cuts.applied_to(config), tables)

    spend.configured, spend.tables = configured, tables
    return spend


def test_ample_time_cuts_nothing_and_gives_the_models_of_a_run_without_a_budget(spend):
    overrides = ["models=[lgbm-cg, lgbm-imputed, tabm-imputed, blend]"]
    cuts, plan = spend(10_000, *overrides)
    assert (cuts.settings, cuts.final) == ({}, True)
    assert plan.fits == Plan.of(spend.configured(*overrides), spend.tables).fits
    assert not plan.pending(Work)


def test_with_hardly_any_time_one_model_has_few_trees_that_learn_faster(spend):
    cuts, plan = spend(1, "models=[lgbm-cg, lgbm-sr, tabm-imputed]")
    assert plan.models == ["lgbm-sr"]
    (fit,) = plan.fits
    settings = fit.work.stage(plan.tables).manifest["settings"]
    assert settings["n_trees"] <= cuts.settings["search.max_trees"] == 20
    assert settings["learning_rate"] == 0.3


def test_trees_are_not_cut_to_the_fewest_where_their_soft_labels_take_far_longer(spend):
    cuts, plan = spend(1, "models=[lgbm-imputed]")
    assert plan.models == ["lgbm-imputed"]
    assert cuts.settings.get("search.max_trees", 1000) >= 100


def test_networks_that_are_too_slow_are_left_out_and_their_time_goes_to_the_search(spend):
    cuts, plan = spend(300, a_row=1)
    assert cuts.settings == {"models": ["lgbm-cg", "lgbm-imputed"]}
    described = cuts.described(spend.configured(), has_cg=True)
    assert (
        described["cut"]
        == "To keep to time_budget, this run left out tabm-imputed, ft-small-imputed, and blend."
    )
    assert len(plan.fits) == 4


def test_the_printed_options_repeat_a_run_whose_network_was_cut_short(spend, tmp_path):
    overrides = ["models=[lgbm-imputed, tabm-imputed, blend]", "finetune.epochs=null", "seeds=1"]
    cuts, plan = spend(45, *overrides, a_row=3e-4)
    assert 2 <= cuts.settings["finetune.max_epochs"] < 10

    printed = shlex.split(cuts.described(spend.configured(*overrides), has_cg=True)["repeat_with"])
    config = spend.configured(
        *overrides, "time_budget=1h", *(each.removeprefix("--set=") for each in printed)
    )
    assert config.time_budget is None
    train_here(again := Plan.of(config, replace(spend.tables, stages=Location(str(tmp_path)) / "again")))
    assert again.models == plan.models
    for ours, theirs in zip(again.fits, plan.fits, strict=True):
        np.testing.assert_array_equal(
            read_scores(ours.work.stage(again.tables), "test"),
            read_scores(theirs.work.stage(plan.tables), "test"),
        )


def test_a_step_that_is_stopped_leaves_the_one_before_it(spend):
    def train(plan):
        if plan.work(NetworkWork):
            raise KeyboardInterrupt
        train_here(plan)

    with pytest.raises(KeyboardInterrupt):
        spend(10_000, train=train)
    config = spend.configured("time_budget=1h")
    cuts = Cuts.read(config, spend.tables)
    assert not cuts.final
    assert Plan.of(cuts.applied_to(config), spend.tables).finish()
    assert Cuts.read(spend.configured("time_budget=2h"), spend.tables) is None
    assert Cuts.read(spend.configured("time_budget=1h", "decisions.review_budget=0.02"), spend.tables) == cuts


def test_a_network_alone_that_cannot_be_trained_in_time_is_refused(spend):
    with pytest.raises(InputError, match="no time to train ft-large"):
        spend(100, "models=[ft-large]", a_row=1)


def test_a_member_that_the_blend_loses_is_named_and_another_budget_keeps_its_own_record(spend):
    overrides = ["models=[blend]", "blend=[lgbm-cg, lgbm-pooled, ft-small]"]
    cuts, _ = spend(300, *overrides, a_row=1)
    assert cuts.described(spend.configured(*overrides), has_cg=True)["cut"].endswith("left out ft-small.")
    Cuts({"seeds": 1}).write(spend.configured("time_budget=2h", *overrides), spend.tables)
    assert Cuts.read(spend.configured("time_budget=1h", *overrides), spend.tables) == cuts
