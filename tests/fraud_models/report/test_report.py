import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fraud_models import load_bundle
from fraud_models.bundle.bundle import Bundle
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import Rows, read_columns
from fraud_models.learners.work import Task, read_scores
from fraud_models.lifecycle.choice import recommend
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.lifecycle.refit import Candidate
from fraud_models.report.exploration import gather_exploration
from fraud_models.report.page import render
from fraud_models.report.results import gather
from fraud_models.report.study import gather_study, matching_share
from fraud_models.report.verdict import verdict
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

HOSTILE = '<img src=x onerror="document.title=1"></svg></td>$\\frac{$ & {{7*7}}'


@pytest.fixture
def results(finished):
    return json.loads(Path(finished.config.workdir, "results.json").read_text())


@pytest.fixture
def rows(finished, traffic):
    """The source's test rows in the order of the saved scores, each with the weight that its decision gives it."""
    ids = read_columns(finished.tables, choice_rows(finished.tables, "test"), ["id"])["id"].to_pylist()
    source = traffic.to_pandas().set_index("txn")
    assert sorted(ids) == sorted(source.index[source.is_fraud.notna() & (source.ts >= "2024-03-10")])
    rate = source.in_cg[(source.ts >= "2024-02-20") & (source.ts < "2024-03-10")].mean()
    return source.loc[ids].assign(weight=lambda rows: np.where(rows.was_blocked, 1 / rate, 1))


def ap(rows, scores):
    return average_precision_score(rows.true_fraud, scores, sample_weight=rows.weight)


def scores_of(finished, name):
    return [read_scores(f.work.stage(finished.tables), "test") for f in finished.fits if f.model == name]


def test_figures_equal_scikit_learns_on_all_labelled_rows_and_on_the_control_group(finished, results, rows):
    for model in results["models"]:
        by_seed = [ap(rows, scores) for scores in scores_of(finished, model["name"])]
        assert (model["test_ap"], model["test_ap_sd"]) == pytest.approx(
            (np.mean(by_seed), np.std(by_seed, ddof=1) if model["name"] != "blend" else 0)
        )
        cg = [
            average_precision_score(rows.true_fraud[rows.in_cg], s[rows.in_cg])
            for s in scores_of(finished, model["name"])
        ]
        assert model["test_ap_cg"] == pytest.approx(np.mean(cg))
        assert model["test_ap"] > 2 * rows.true_fraud.mean()
    (existing,), web = results["existing_scores"], rows[rows.channel == "web"]
    assert existing["test_ap"] == pytest.approx(ap(rows, rows.incumbent_score))
    (segment,) = (segment for segment in results["segments"] if segment["segment"] == "web")
    assert segment["test_ap"][existing["name"]] == pytest.approx(ap(web, web.incumbent_score))


def test_weights_that_are_not_exact_are_not_tested_on(finished):
    selection = finished.tables.manifest["selection"] | {"exact": False}
    tables = replace(finished.tables, manifest=finished.tables.manifest | {"selection": selection})
    assert dict(Task(finished.config, tables, 0).scored) == {
        split: Rows("cg", split) for split in ("valid", "test")
    }


def test_every_count_of_frauds_is_the_same(results, rows):
    (banner,) = (check["message"] for check in results["checks"] if "enough frauds" in check["check"])
    assert f"{results['valid']['frauds']} validation frauds and {rows.true_fraud.sum()} test frauds" in banner
    counts = results["test"], results["periods"][2], results["incumbents"][0]
    assert {each["frauds"] for each in counts} == {sum(week["frauds"] for week in results["weeks"])}


def test_weeks_equal_those_of_pandas(finished, results, rows):
    rows = rows.assign(p=load_bundle(f"{finished.config.workdir}/model").score(rows))
    weeks = rows.groupby(rows.ts.dt.tz_localize(None).dt.to_period("W"))
    for found, (week, own) in zip(results["weeks"], weeks, strict=True):
        assert found["week"] == str(week.start_time.date())
        expected = ap(own, own.p), np.average(own.p, weights=own.weight)
        assert (found["ap"], found["mean_probability"]) == pytest.approx(expected, abs=1e-4)


def test_the_verdict_begins_with_what_runs_today(results):
    (incumbent,), chosen = results["incumbents"], results["recommended"]
    ours = next(model["test_ap"] for model in results["models"] if model["name"] == chosen)
    assert incumbent["difference"] == pytest.approx(ours - results["existing_scores"][0]["test_ap"])
    assert results["verdict"][0] == f"{chosen} is clearly better than incumbent_score, which runs today."
    assert "in money" in results["verdict"][1]
    for model in results["models"]:
        model["test_ap"] = 0.995
    assert any("suspicious" in line for line in verdict(results))


def test_a_published_model_is_compared_only_on_rows_after_its_own(finished, rows):
    winner, published = Candidate.of(finished), Candidate.of(finished, "lgbm-cg").tested_bundle

    def compared(**lineage):
        bundle = replace(published, manifest=published.manifest | {"lineage": lineage})
        return gather(winner, winner.ship(), bundle)["incumbents"][-1]

    later, found = rows[rows.ts >= "2024-03-16"], compared(learned=["2024-01-01", "2024-03-15"])
    assert found["frauds"] == later.true_fraud.sum()
    assert found["test_ap"] == pytest.approx(ap(later, Bundle(published).score(later)), abs=1e-4)
    assert found["is_fresher"]
    assert found["money"]["interval"][0] <= found["money"]["value"] <= found["money"]["interval"][1]
    assert "hold only" in compared(until="2024-03-30T12:00:00+00:00")["why_not"]
    assert "nothing says" in compared()["why_not"]


def test_the_best_on_validation_wins_and_a_tie_goes_to_the_simplest():
    assert recommend({"ft-small-ssl": 0.52, "lgbm-cg": 0.50}) == "ft-small-ssl"
    assert recommend({"ft-large": 0.521, "lgbm-sr": 0.52, "lgbm-cg": 0.50}) == "lgbm-sr"


@pytest.mark.parametrize(
    ("interval", "words"),
    [
        ((0.01, 0.09), "more than noise"),
        ((-0.01, 0.11), "no clear difference"),
        ((-0.09, -0.01), "clearly worse"),
    ],
)
def test_the_verdict_follows_the_interval(results, interval, words):
    results |= {"recommended": results["models"][1]["name"], "incumbents": []}
    results["models"][1] |= {"difference": sum(interval) / 2, "difference_interval": interval}
    assert words in verdict(results)[0]
    results["models"][1]["interval_is_reliable"] = False
    assert "no clear difference" in verdict(results)[0]


@pytest.mark.parametrize(
    ("aps", "share"),
    [([0.3, 0.4, 0.6], 0.75), ([0.6, 0.4, 0.6], 0.75), ([0.5, 0.6, 0.7], 0.1), ([0.6, 0.6, 0.4], None)],
)
def test_the_matching_share_is_where_the_curve_rises_for_good(aps, share):
    points = [{"share": s, "test_ap": ap} for s, ap in zip([0.1, 0.5, 1.0], aps, strict=True)]
    assert matching_share(points, 0.5) == pytest.approx(share)


@pytest.fixture(scope="module")
def study(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "run"
    shutil.copytree(finished.config.workdir, folder)
    shares = finished.config.study.model_copy(update={"shares": (0.0001, 0.3)})
    config = finished.config.model_copy(update={"study": shares, "models": ("lgbm-cg", "tabm-imputed")})
    plan = Plan.of_study(config, replace(finished.tables, stage=Stage(Location(folder / "tables"))))
    train_here(plan)
    return gather_study(plan)


def test_a_study_ends_at_the_runs_figures_and_prices_each_size(study, results, traffic):
    in_run = {model["name"]: model["test_ap"] for model in results["models"]}
    for model in study["models"]:
        assert [point["share"] for point in model["points"]] == [0.3, 1.0]  # the smallest has no fraud
        assert (
            model["points"][0]["test_ap"]
            != model["points"][1]["test_ap"]
            == pytest.approx(in_run[model["name"]])
        )
    let_through = traffic.to_pandas().query(
        "in_cg & was_blocked & true_fraud == 1 & ts < '2024-03-10T00:00Z'"
    )
    assert study["sizes"][1]["fraud_let_through"] == pytest.approx(0.3 * let_through.amount.sum())


def test_a_browser_opens_the_pages_offline_without_errors_and_shows_text_as_text(
    finished, results, study, tmp_path
):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    escaped = json.dumps(HOSTILE)[1:-1]
    pages = {
        "report.html.j2": results,
        "study.html.j2": study,
        "exploration.html.j2": gather_exploration(finished),
    }
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_context(offline=True).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url),
        )
        for template, content in pages.items():
            text = json.dumps(content).replace("incumbent_score", escaped).replace('"web"', f'"{escaped}"')
            text = text.replace('"amount": "amount"', f'"amount": "{escaped}"')
            (tmp_path / "page.html").write_bytes(render(template, json.loads(text)))
            page.goto((tmp_path / "page.html").as_uri())
            assert page.inner_text("h1") == json.loads(text)["verdict"][0]
            assert HOSTILE in page.inner_text("main")
            assert page.locator("svg").count() >= 1
            assert page.locator("img, script").count() == 0
        browser.close()
    assert problems == []
