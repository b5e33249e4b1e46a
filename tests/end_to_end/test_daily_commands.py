"""`backtest` and `update` as a user and a scheduler start them."""

import json
import signal

import numpy as np
import pandas as pd

from tests.daily_support import ROLES, SETTINGS, backtest_scores, day, traffic
from tests.end_to_end.watching import watch
from tests.support import configure, tabfraud


def test_an_update_that_was_killed_gives_the_scores_of_the_backtest_on_ray(tmp_path):
    rows = traffic()
    rows.to_csv(tmp_path / "traffic.csv", index=False)
    daily = {"window": 4, "strategies": ["winner", "incremental"], "strategy": "incremental"}
    config = configure(tmp_path, ROLES | {"source": "traffic.csv"}, daily=daily, **SETTINGS)

    backtest = watch(tmp_path, "backtest", "run.yaml")
    assert backtest.status == 0, backtest.printed
    assert backtest.outside_listeners() == []
    assert "tests were skipped" in backtest.printed
    results = json.loads((tmp_path / "run/backtest.json").read_text())
    assert [(each["name"], len(each["days"])) for each in results["strategies"]] == [
        ("winner", 10),
        ("incremental", 10),
    ]

    update = ("update", "run.yaml", "--as-of", str(day(15)))
    killed = watch(tmp_path, *update, stop_once=tmp_path / "run/daily/tables/cg", stop_with=signal.SIGKILL)
    assert (killed.status, killed.survivors()) == (-signal.SIGKILL, [])
    done = tabfraud(*update, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    again = watch(tmp_path, *update)
    assert (again.status, again.listeners, "unchanged" in again.printed) == (0, set(), True)

    assert tabfraud("score", "run/model", "traffic.csv", "-o", "scores.csv", cwd=tmp_path).returncode == 0
    expected = backtest_scores(config, "incremental").query("date == @day(15)")
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="txn").score
    np.testing.assert_allclose(scores[expected.index], expected.score, atol=1e-4)
