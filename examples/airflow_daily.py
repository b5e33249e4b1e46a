"""A daily Airflow task that updates the model, and reads the outcome from `--json`."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

CONFIG = "/opt/fraud/tabfraud.yaml"


@dag(schedule="0 3 * * *", start_date=datetime(2024, 6, 1, tzinfo=UTC), catchup=False, max_active_runs=1)
def fraud_model():
    @task(retries=2, retry_delay=timedelta(minutes=15))
    def update(ds=None):
        done = subprocess.run(["tabfraud", "update", CONFIG, "--as-of", ds, "--json"], stdout=subprocess.PIPE)
        outcome = json.loads(done.stdout)
        if outcome["exit_status"] == 2:  # someone must look at the data, the gate or another command
            raise AirflowFailException(outcome["error"])
        if not outcome["ok"]:
            raise RuntimeError(outcome["error"])
        return {key: outcome[key] for key in ("release", "day", "changed", "warnings")}

    update()


fraud_model()
