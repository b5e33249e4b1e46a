"""What `init` takes for ids."""

import numpy as np
import pandas as pd
import pytest

from fraud_models.cli.template import write_template
from fraud_models.config.load import load_config

N = 6000


def log():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "ts": pd.date_range("2024-01-01", periods=N, freq="min"),
            "y": rng.integers(2, size=N),
            "cardId": rng.integers(2000, size=N),
            "terminal_no": rng.integers(900, size=N),
            "acquirer": rng.integers(10**7, 10**8, 400)[rng.integers(400, size=N)],
            "shop": [f"Shop {n}" for n in rng.integers(300, size=N)],
            "avg_amount": rng.lognormal(3, 1, N),
            "TransactionAmt": rng.lognormal(3, 1, N).round(2),
            "cents": rng.lognormal(7, 1, N).astype(int),
            "rounded": rng.lognormal(4, 1, N).astype(int) * 100,
            "tenure": rng.integers(3000, size=N),
            "card_age_days": rng.integers(300, size=N) * 7,
            "customer_income": rng.lognormal(10, 1, N).astype(int),
            "card_txns_24h": rng.geometric(0.1, N),
            "cards_on_device": rng.geometric(0.1, N),
            "country": rng.choice(list("abcdef"), N),
        }
    )


def guessed(rows, folder, *overrides, name="log.csv"):
    rows.to_csv(folder / name, index=False) if name.endswith("csv") else rows.to_parquet(folder / name)
    told = write_template(str(folder / name), {"label": "y"}, overrides, str(folder / "a.yaml")).lines
    return load_config(str(folder / "a.yaml")).data, " ".join(told)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_ids_become_keys_and_quantities_do_not(tmp_path, name):
    data, told = guessed(log(), tmp_path, name=name)
    assert data.history == ("cardId", "terminal_no", "acquirer", "shop")
    assert (data.categorical, data.amount, data.counterparties) == (data.history[:3], "TransactionAmt", ())
    assert "Set data.label_delay" in told


def test_without_a_time_or_on_request_there_is_no_history(tmp_path):
    data, _ = guessed(log().drop(columns="ts"), tmp_path)
    assert (data.history, data.amount, len(data.categorical)) == ((), None, 3)
    (tmp_path / "a.yaml").unlink()
    assert guessed(log(), tmp_path, "data.history=[]")[0].history == ()


@pytest.mark.parametrize("prefix", ["", "acct"])
def test_two_sides_of_a_transfer_are_recognised(tmp_path, prefix):
    rng = np.random.default_rng(1)
    activity = rng.lognormal(0, 1.2, 700)
    sides = {name: [f"{prefix}{n}" for n in rng.choice(700, N, p=activity / activity.sum())] for name in "ab"}
    assert guessed(log()[["ts", "y"]].assign(**sides), tmp_path)[0].counterparties == ("a", "b")
