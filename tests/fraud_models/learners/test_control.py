"""What a user can set about the models without editing the source."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from fraud_models.config.load import load_config
from fraud_models.data.features.exact_values import NO_VALUES
from fraud_models.data.features.transform import Numerical
from fraud_models.data.tables.rows import Rows, batches
from fraud_models.errors import InputError
from fraud_models.learners.trees.binning import _feature_names
from fraud_models.learners.work import Task
from fraud_models.lifecycle.plan import Fit, Plan, train_here
from fraud_models.lifecycle.trained import Trained
from fraud_models.storage.location import Location


@pytest.fixture
def plan(finished, tmp_path):
    def plan(*overrides):
        config = load_config(f"{finished.config.workdir}.yaml", ["seeds=1", *overrides])
        return Plan.of(config, replace(finished.tables, stages=Location(tmp_path)))

    return plan


def test_the_search_keeps_to_given_settings_and_the_trees_have_the_columns_names(plan):
    plan = plan("models=lgbm-cg", "search.settings={num_leaves: 3, learning_rate: [0.2, 0.3]}")
    train_here(plan)
    work = plan.fits[0].work
    rates = [
        trial["settings"]["learning_rate"] for trial in work.search.stage(plan.tables).manifest["trials"]
    ]
    assert 0.2 <= min(rates) < max(rates) <= 0.3
    booster = lightgbm.Booster(model_str=work.stage(plan.tables).read("model.txt").decode())
    assert max(tree["num_leaves"] for tree in booster.dump_model()["tree_info"]) == 3
    assert booster.feature_name() == plan.tables.transform.names


def test_names_lose_only_what_lightgbm_refuses(finished):
    def saved(*names):
        numbers = [Numerical(name, f"c{i}", [0.0], [0.0]) for i, name in enumerate(names)]
        return _feature_names(
            replace(finished.tables.transform, numerical=numbers, categorical=[]), NO_VALUES
        )

    assert saved("Größe (m)", "a:b") == ["Größe_(m)", "a_b"]
    assert saved("a b", "a_b") == ["c0", "c1"]


def test_a_score_never_goes_against_a_constraint_tuned_or_refitted(plan):
    plan = plan("monotone={amount: decreasing, ip_risk: increasing}")
    assert plan.models == ["lgbm-cg", "lgbm-imputed"]
    untuned = Fit.of("lgbm-sr", Task(plan.config, plan.tables, 0, valid=None))
    train_here(plan := replace(plan, fits=[plan.fits[0], untuned]))
    rows, names = next(batches(plan.tables, Rows("all", "test")))[:300], plan.tables.transform.names
    for fit in plan.fits:
        model, steps = Trained.of_stage(fit.work.stage(plan.tables), plan.tables.transform), {}
        for name in ("amount", "ip_risk"):
            column = np.arange(rows.numbers.shape[1]) == names.index(name)
            swept = [
                replace(rows, numbers=np.where(column, np.float32(x), rows.numbers)) for x in range(-3, 4)
            ]
            steps[name] = np.diff(list(map(model.margins, swept)), axis=0)
        assert steps["amount"].max() <= 0 <= steps["ip_risk"].min() < steps["ip_risk"].max()


def test_a_networks_size_can_be_set(plan):
    sizes = ["networks.transformer={d_token: 8, n_blocks: 1}", "networks.tabm={n_mlps: 2}"]
    tabm, transformer = (fit.work for fit in plan("models=[tabm-imputed, ft-small-imputed]", *sizes).fits)
    assert (tabm.architecture.n_mlps, tabm.architecture.n_blocks) == (2, 2)
    assert transformer.start.architecture == transformer.architecture
    assert (transformer.architecture.d_token, transformer.architecture.n_blocks) == (8, 1)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["monotone={amont: increasing}"], "Did you mean 'amount'"),
        (["monotone={channel: increasing}"], "no numerical feature"),
        (["monotone={amount: increasing}", "models=[lgbm-cg, tabm-imputed]"], "tabm-imputed cannot keep"),
        (["search.settings={depth: 3}"], "Did you mean 'max_depth'"),
        (["search.settings={max_depth: 2.5}"], "whole numbers"),
        (["search.settings={lambda_l2: [5, 1]}"], "the lower one first"),
        (["networks.transformer={n_heads: 5}"], "n_heads must divide"),
    ],
)
def test_what_cannot_hold_is_refused(plan, overrides, words):
    with pytest.raises(InputError, match=words):
        plan(*overrides)
