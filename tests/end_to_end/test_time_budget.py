import json
import shutil

import pyarrow.parquet as pq

from fraud_models import load_bundle
from tests.support import QUICK, ROLES, configure, tabfraud


def test_a_run_within_a_budget_and_one_whose_refit_finds_no_time_left(traffic, tmp_path):
    def run():
        done = tabfraud("run", "run.yaml", "--json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), load_bundle(tmp_path / "run/model").manifest["lineage"]

    pq.write_table(traffic.drop_columns("true_fraud"), tmp_path / "traffic.parquet")
    models = ["lgbm-imputed", "tabm-imputed", "blend"]
    settings = {"models": models, "refit": True, "search": {"trials": 1}, "time_budget": "5h"}
    configure(tmp_path, ROLES, **QUICK | settings)
    facts, lineage = run()
    assert [entry["name"] for entry in facts["leaderboard"]][:3] == models
    assert facts["time_budget"]["settings"] == {}
    assert lineage["refit"]
    assert run()[0]["release"] == facts["release"]

    # As if the run had been killed in its refit, on a machine whose report would take the whole budget.
    for folder in [tmp_path / "run/refit/stages", *tmp_path.glob("run/stages/report-*")]:
        shutil.rmtree(folder)
    ((key, cuts),) = json.loads((record := tmp_path / "run/time-budget.json").read_text()).items()
    record.write_text(json.dumps({key: cuts | {"report_seconds": 10**6}}))
    facts, lineage = run()
    assert "did not train the winner again" in facts["verdict"][-1]
    assert "did not train the winner again" in (tmp_path / "run/report.html").read_text()
    assert "refit" not in lineage
