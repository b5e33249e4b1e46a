"""The README's commands, with a real Spark and a real Ray. `make test` runs this one of the end-to-end tests."""

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from fraud_models import load_bundle
from tests.support import tabfraud

pytestmark = pytest.mark.engine


def test_from_a_table_to_scores_an_update_and_back(traffic, tmp_path):
    def command(*arguments):
        done = tabfraud(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def published():
        return load_bundle(tmp_path / "runs/traffic/model").manifest

    rows = traffic.to_pandas()
    later, given = rows[rows.ts >= "2024-03-15"], rows.drop(columns="true_fraud")
    given[rows.ts < "2024-03-10"].to_parquet(tmp_path / "traffic.parquet")
    later.to_csv(tmp_path / "later.csv", index=False)
    quick = ["models=[lgbm-imputed]", "seeds=1", "search.trials=8", "data.label_delay=0"]
    command(
        "init",
        "traffic.parquet",
        "--label=is_fraud",
        "--entity=customer",
        *(f"--set={each}" for each in quick),
    )
    assert "Ray's dashboard" in command("run", "tabfraud.yaml")
    by_run = published()
    assert by_run["lineage"]["refit"]

    given.to_parquet(tmp_path / "traffic.parquet")
    assert "which neither recipe had learned" in command("update", "tabfraud.yaml", "--as-of=2024-03-15")
    assert (published()["name"], published()["lineage"]["recipe"]) == (
        "lgbm-imputed",
        by_run["lineage"]["recipe"],
    )
    command("score", "runs/traffic/model", "later.csv", "-o", "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").score
    assert average_precision_score(later.true_fraud, scores) > 5 * later.true_fraud.mean()

    command("rollback", "tabfraud.yaml")
    assert published() == by_run
