import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.choice import recommend
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.report.page import render
from fraud_models.report.study import gather_study, matching_share
from fraud_models.report.verdict import verdict
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

HOSTILE = '<img src=x onerror="document.title=1"></svg></td>$\\frac{$ & {{7*7}}'


@pytest.fixture
def results(finished):
    return json.loads(Path(finished.config.workdir, "results.json").read_text())


def test_figures_equal_scikit_learns_on_the_sources_control_group(finished, results, traffic):
    ids = read_columns(finished.tables, evaluation_rows(finished.tables, "test"), ["id"])["id"].to_pylist()
    source = traffic.to_pandas().set_index("txn")
    assert sorted(ids) == sorted(source.index[source.in_cg & (source.ts >= "2024-03-10")])
    rows = source.loc[ids]
    for model in results["models"]:
        scores = [
            read_scores(f.work.stage(finished.tables), "test")
            for f in finished.fits
            if f.model == model["name"]
        ]
        by_seed = [average_precision_score(rows.true_fraud, score) for score in scores]
        assert (model["test_ap"], model["test_ap_sd"]) == pytest.approx(
            (np.mean(by_seed), np.std(by_seed, ddof=1) if model["name"] != "blend" else 0)
        )
        assert model["test_ap"] > 2 * rows.true_fraud.mean()
    (existing,) = results["existing_scores"]
    assert existing["test_ap"] == pytest.approx(
        average_precision_score(rows.true_fraud, rows.incumbent_score)
    )
    web = rows[rows.channel == "web"]
    (segment,) = (segment for segment in results["segments"] if segment["segment"] == "web")
    assert segment["test_ap"][existing["name"]] == pytest.approx(
        average_precision_score(web.true_fraud, web.incumbent_score)
    )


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
    results["recommended"] = results["models"][1]["name"]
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


def test_a_browser_opens_the_pages_offline_without_errors_and_shows_text_as_text(results, study, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    escaped = json.dumps(HOSTILE)[1:-1]
    pages = {"report.html.j2": results, "study.html.j2": study}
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
            assert page.inner_text("h1") == content["verdict"][0]
            assert HOSTILE in page.inner_text("main")
            assert page.locator("svg").count() >= 1
            assert page.locator("img, script").count() == 0
        browser.close()
    assert problems == []
