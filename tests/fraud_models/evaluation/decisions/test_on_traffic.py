"""A run on simulated traffic whose true labels are known, judged on its test period."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fraud_models import load_bundle
from fraud_models.config.schema import Decisions
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.report.publish import publish_report
from fraud_models.storage.location import Location
from tests.support import QUICK, ROLES, configure, simulated

BUDGET, PRECISION = 0.02, 0.8


@pytest.fixture(scope="module")
def payments():
    """Without drift, and with a planted cause: nine in ten rows with over 20 `chargebacks` are fraud."""
    rows = simulated(n_rows=100_000, n_features=8, fraud_rate=0.04, block_rate=0.03, cg_rate=0.2, drift=0)
    rows, rng = rows.to_pandas(), np.random.default_rng(0)
    planted = rng.random(len(rows)) < 0.01
    rows["chargebacks"] = rng.poisson(2, len(rows)) + 20 * planted
    rows["true_fraud"] |= planted & (rng.random(len(rows)) < 0.9)
    return rows.assign(is_fraud=rows.true_fraud.where(rows.is_fraud.notna()))


@pytest.fixture(scope="module")
def plan(payments, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions")
    payments.drop(columns="true_fraud").to_parquet(folder / "traffic.parquet")
    settings = QUICK | {"models": ["lgbm-sr"], "seeds": 1, "search": {"trials": 2}}
    decisions = {"review_budget": BUDGET, "block_precision": PRECISION}
    config = configure(folder, ROLES | {"amount": "amount"}, **settings, decisions=decisions)
    train_here(plan := Plan.of(config, build(config)))
    return plan


@pytest.fixture(scope="module")
def reported(plan):
    return publish_report(plan)["decisions"]


@pytest.fixture(scope="module")
def bundle(plan, reported):
    return load_bundle(f"{plan.config.workdir}/model")


@pytest.fixture(scope="module")
def later(payments, bundle):
    rows = payments[payments.ts >= QUICK["split"]["test_from"]]
    cg_rate = payments.in_cg[payments.ts >= QUICK["split"]["valid_from"]].drop(rows.index).mean()
    weight = rows.is_fraud.notna() / np.where(rows.was_blocked, cg_rate, 1)
    return rows.join(bundle.decide(rows)).assign(weight=weight)


def test_the_mean_probability_is_the_true_fraud_rate_not_the_labelled_one(later):
    assert later.score.mean() == pytest.approx(later.true_fraud.mean(), rel=0.1)
    assert later.is_fraud.mean() < 0.8 * later.true_fraud.mean()


def test_the_budget_and_the_precision_hold(later):
    assert (later.decision == "review").mean() == pytest.approx(BUDGET, rel=0.15)
    assert later.true_fraud[later.decision == "block"].mean() == pytest.approx(PRECISION, abs=0.05)


def test_the_report_gives_the_weighted_figures_and_covers_the_truth(later, reported):
    def figures(weight):
        caught = later.true_fraud * (later.decision != "allow")
        return {
            "frauds_caught": np.average(caught, weights=weight * later.true_fraud),
            "reviewed": np.average(later.decision == "review", weights=weight),
            "fraud_amount_caught": 1000 * np.average(caught * later.amount, weights=weight),
        }

    for name, truth in figures(np.ones(len(later))).items():
        assert reported["test"][name]["value"] == pytest.approx(figures(later.weight)[name])
        low, high = reported["test"][name]["interval"]
        assert low < truth < high
    (incumbent,) = reported["against"]
    assert incumbent["test"]["blocked"]["value"] == pytest.approx(reported["valid"]["blocked"], rel=0.2)
    gain = incumbent["change"]["frauds_caught"]
    assert gain["value"] == pytest.approx(
        incumbent["newly_caught"]["value"] - incumbent["newly_missed"]["value"]
    )
    assert gain["interval"][0] > 0  # it cannot know the planted cause


def test_a_planted_cause_is_the_top_reason(later, bundle):
    planted = later[(later.chargebacks >= 20) & (later.was_blocked == 0)]
    reasons = bundle.decide(planted, reasons=True)
    top = reasons.reason_1 == "chargebacks"
    assert top.mean() > 0.95
    assert reasons.value_1[top].astype(int).equals(planted.chargebacks[top])


@pytest.mark.parametrize("n_rows", [1, 30, 1000, 20_000])
def test_unshifted_traffic_is_not_flagged(later, bundle, n_rows):
    assert bundle.drift(later.sample(n_rows, random_state=0)).flags == []


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        ({"distance_km": lambda r: r.distance_km * 2}, {("shifted", "distance_km")}),
        ({"amount": lambda r: r.amount.mask(r.index % 10 == 0)}, {("missing", "amount")}),
        ({"channel": lambda r: r.channel.mask(r.index % 20 == 0, "watch")}, {("unseen", "channel")}),
        ({"channel": lambda r: r.channel.replace("app", "web")}, {("shifted", "channel")}),
        ({"chargebacks": lambda r: r.chargebacks.mask(r.index % 20 == 0, 22)}, {("alert rate", None)}),
    ],
)
def test_each_shift_is_flagged_and_nothing_else(later, bundle, change, flags):
    shifted = later.sample(5000, random_state=0).assign(**change)
    found = bundle.drift(shifted)
    assert {(flag.kind, flag.feature) for flag in found.flags} == flags
    assert bundle.drift(iter([shifted[:100], shifted[100:]])) == found


def test_costs_beat_thresholds_on_money(plan, later):
    settings = Decisions(costs={"review": 3, "false_block": 10})
    cost = publish_report(replace(plan, config=plan.config.model_copy(update={"decisions": settings})))
    by_cost = load_bundle(f"{plan.config.workdir}/model").decide(later).decision

    def spent(decision):
        each = {"allow": later.true_fraud * later.amount, "review": 3, "block": 10 * (1 - later.true_fraud)}
        return 1000 * pd.concat([(decision == name) * price for name, price in each.items()], axis=1).sum(
            axis=1
        )

    assert spent(by_cost).mean() < spent(later.decision).mean()
    assert cost["decisions"]["test"]["cost"]["value"] == pytest.approx(
        np.average(spent(by_cost), weights=later.weight)
    )
    page = (Location(plan.config.workdir) / "report.html").read().decode()
    assert "Total cost" in page
    assert "Predicted probability" in page
