"""Planning a Control Group, applying the plan, and training again on what it logged."""

import html
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.control_group import measure, prepare
from benchmarks.in_process import InProcess
from fraud_models import InputError, load_bundle
from fraud_models.config.load import load_config
from fraud_models.lifecycle.exploration import Design, Outlook
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.refit import Candidate
from fraud_models.report.exploration import gather_exploration
from tests.daily_support import day, pipeline
from tests.daily_support import traffic as daily_traffic
from tests.support import ROLES, configure, simulated


@pytest.fixture
def copied(finished, tmp_path):
    """The commands, on a copy of the finished run."""
    workdir = shutil.copytree(finished.config.workdir, tmp_path / "run")
    return lambda *more: InProcess.open(f"{finished.config.workdir}.yaml", [f"workdir={workdir}", *more])


def applying(copied, *more, **plan):
    copied(f"decisions.let_through={json.dumps(plan)}", *more).run(["report"])
    return load_bundle(copied().workdir.uri + "/model")


def test_the_plan_costs_what_todays_group_does_and_keeps_to_another_budget(copied, finished):
    plan = copied().explore()["plan"]
    results = json.loads(Path(copied().workdir.uri, "exploration.json").read_text())
    assert plan["cost_a_week"] == pytest.approx(results["today"]["cost_a_week"], rel=0.002)
    assert plan["share"] > results["today"]["share"] == pytest.approx(0.3, abs=0.02)
    differences = [each["smallest_difference"] for each in results["planned"]]
    assert differences == sorted(differences, reverse=True)

    def planned(*overrides):
        return gather_exploration(replace(finished, config=copied(*overrides).config))["plan"]

    assert planned("explore.share=0.1")["share"] == pytest.approx(0.1, rel=0.002)
    assert planned("explore.budget=100")["cost_a_week"] == pytest.approx(100, rel=0.002)
    with pytest.raises(InputError, match="below the floor"):
        planned("explore.share=0.1", "explore.floor=0.2")


def test_a_budget_that_is_too_small_names_one_that_works_and_one_too_large_is_not_spent(copied):
    with pytest.raises(InputError, match=r"explore.budget of \S+ or more\.$") as refusal:
        copied("explore.budget=0.0001").explore()
    least = re.search(r"budget of (\S+)", str(refusal.value))[1]
    plan = copied(f"explore.budget={least}").explore()["plan"]
    assert plan["cost_a_week"] == pytest.approx(float(least), rel=0.002)
    copied(f"decisions.let_through={{scale: {plan['scale']}, floor: {plan['floor']}}}")

    assert copied("explore.budget=1e9").explore()["plan"]["share"] == 0.5
    assert "budget unspent" in Path(copied().workdir.uri, "exploration.html").read_text()


def test_the_range_holds_the_real_cost_and_the_lots_vary_as_stated(finished, traffic):
    outlook, rows = Outlook.of(Candidate.of(finished)), traffic.to_pandas().set_index("txn")
    rows = rows.loc[outlook.later.stored["id"].to_pylist()]
    lost = (rows.amount * rows.true_fraud * rows.was_blocked).to_numpy()
    for design in (Design(0, 0.05), outlook.planned(0.05, None)):
        chance, rng = design.chances(outlook.later), np.random.default_rng(0)
        low, high = outlook.cost_range(chance)
        assert high / 3 < low < chance @ lost < high
        drawn = rng.poisson(chance[lost > 0], (5000, np.sum(lost > 0))) @ lost[lost > 0]
        assert np.sqrt(outlook.cost_variance(chance)) == pytest.approx(drawn.std(), rel=0.25)


def test_amounts_may_be_missing_or_negative_but_some_must_be_at_stake(spark, traffic, tmp_path):
    def explore(name, amount):
        (folder := tmp_path / name).mkdir()
        rows.assign(value=amount).to_parquet(folder / "traffic.parquet")
        configure(
            folder,
            ROLES | {"amount": "value"},
            models=["lgbm-cg"],
            seeds=1,
            search={"trials": 1},
            refit=False,
        )
        (pipeline := InProcess.open(str(folder / "run.yaml"), [])).spark = spark
        pipeline.run()
        return pipeline.explore()["plan"]

    rows = traffic.drop_columns("true_fraud").to_pandas()
    low, high = explore("some", rows.amount * np.resize([1, 1, 1, -1, 0, np.nan], len(rows)))["cost_range"]
    assert 0 < low < high < np.inf
    with pytest.raises(InputError, match="no positive amount"):
        explore("none", -rows.amount)


def test_where_half_the_budget_fails_the_page_and_the_terminal_say_so(spark, tmp_path, capsys):
    pipeline, truth_of = prepare("simulated", tmp_path, spark)
    pipeline.explore()
    terminal, page = capsys.readouterr().out, (tmp_path / "run/exploration.html").read_text()
    real = measure(pipeline, truth_of, n_draws=200, n_fits=0)
    # Within a tenth, 200 draws cannot tell two errors apart.
    ratio = real["planned, 50%"].error / real["uniform"].error
    fair = (
        ["is not enough"] * bool(ratio > 0.9)
        + ["may be just enough"] * bool(ratio < 1.1)
        + ["is enough"] * bool(ratio < 1)
    )
    (said,) = re.findall(r"^Half of today's cost .*", terminal, re.MULTILINE)
    assert said.removeprefix("Half of today's cost ").startswith(tuple(fair))
    assert said in html.unescape(page)


def test_lots_are_drawn_at_their_chances_alike_for_a_row_and_a_table_and_by_a_secret(copied, traffic):
    assert "let_through" not in load_bundle(copied().workdir.uri + "/model").decide(traffic[:1]).column_names
    model, rows = applying(copied, scale=1.0, floor=0.05), traffic.to_pandas()
    decided, blocked = model.decide(rows), rows.was_blocked.astype(bool)
    assert (decided.label_probability[~blocked] == 1).all()
    assert not decided.let_through[~blocked].any()
    chance = decided.label_probability[blocked]
    np.testing.assert_allclose(
        chance, (decided.score * rows.amount)[blocked].pow(-0.5).clip(0.05, 0.5), rtol=1e-6
    )
    assert abs(decided.let_through.sum() - chance.sum()) < 5 * np.sqrt(np.sum(chance * (1 - chance)))
    for index in rows.index[blocked][:20]:
        one = model.decide(rows.loc[index].to_dict())
        assert one == pytest.approx(decided.loc[index].to_dict(), abs=1e-5)
        json.dumps(one)
    assert not model.decide(rows[blocked].assign(txn=None))[["let_through", "label_probability"]].any(
        axis=None
    )
    assert model.drift(rows.drop(columns=["txn", "was_blocked"])).n_rows == len(rows)

    incumbents = json.loads(Path(copied().workdir.uri, "results.json").read_text())["incumbents"]
    # The same model, published before, is none.
    assert [each["name"] for each in incumbents] == ["incumbent_score"]

    assert applying(copied, scale=1.0, floor=0.05001).decide(rows).let_through.equals(decided.let_through)
    Path(copied().workdir.uri, "let-through-salt.json").unlink()
    assert not applying(copied, scale=1.0, floor=0.05002).decide(rows).let_through.equals(decided.let_through)


def test_the_loop_closes_plan_decide_log_train_and_plan_again(copied, spark, tmp_path):
    blocking = "decisions.block_precision=0.6"
    plan = copied(blocking).explore()["plan"]
    model = applying(copied, blocking, scale=plan["scale"], floor=plan["floor"])
    rows = simulated(n_rows=12_000, n_features=10, fraud_rate=0.06, seed=1).to_pandas()
    decided = model.decide(rows)
    logged = pd.concat([rows.drop(columns=["in_cg", "true_fraud"]), decided[["label_probability"]]], axis=1)
    logged["was_blocked"] = decided.decision == "block"
    logged["is_fraud"] = rows.true_fraud.where(~logged.was_blocked | decided.let_through)
    assert 0 < decided.let_through.sum() < logged.was_blocked.sum()

    (folder := tmp_path / "next").mkdir()
    logged.to_parquet(folder / "traffic.parquet")
    data = ROLES | {"control_group": None, "label_probability": "label_probability", "amount": "amount"}
    configure(folder, data, models=["lgbm-imputed"], seeds=1, search={"trials": 4})
    (pipeline := InProcess.open(str(folder / "run.yaml"), [])).spark = spark
    pipeline.run()
    results = json.loads((folder / "run/results.json").read_text())
    assert results["unbiased"]
    assert results["selection"]["weighted_fraud_rate"] == pytest.approx(rows.true_fraud.mean(), rel=0.2)
    assert pipeline.explore()["plan"]["cost_a_week"] > 0


def test_an_update_applies_the_plan_and_the_older_run_does_not_undo_it(spark, tmp_path):
    rows, data = daily_traffic(), {"amount": "amount"}
    pipeline(spark, tmp_path, rows[rows.ts.dt.date < day(13)], data).run()
    settings = {"decisions": {"let_through": {"scale": 0.5, "floor": 0.02}}}
    (daily := pipeline(spark, tmp_path, rows, data, settings)).update(day(18), force=False)
    model = load_bundle(tmp_path / "run/model")
    assert model.let_through.usual_amount == pytest.approx(rows.amount.median(), rel=0.15)
    with pytest.raises(InputError, match="has been updated to"):
        daily.run(["report"])
    assert load_bundle(tmp_path / "run/model").release == model.release


def test_a_plan_needs_something_that_blocks_and_an_id(finished):
    file = f"{finished.config.workdir}.yaml"
    for override, words in (("data.id=null", "needs data.id"), ("data.blocked=null", "or data.blocked")):
        with pytest.raises(InputError, match=words):
            load_config(file, ["decisions.let_through={scale: 1, floor: 0.1}", override])
    with pytest.raises(InputError, match="nothing says which"):
        gather_exploration(Plan(load_config(file, ["data.blocked=null"]), finished.tables, finished.fits))
