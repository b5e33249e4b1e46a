"""A simulated raw log: a time, a card, a merchant and an amount, and no feature that anyone has built."""

import numpy as np
import pyarrow as pa

_START, _SECONDS_A_DAY = np.datetime64("2024-01-01", "s"), 86_400
_ROWS_PER_CARD, _ROWS_PER_MERCHANT = 30, 150
_STOLEN_SHARE, _BURST = 0.012, 6  # of rows, and the payments that a thief makes with one card
_ROGUE_SHARE, _ROGUE_DAYS, _ROGUE_RATE = 0.08, 14, 0.7  # of merchants, which turn to fraud for a while
_BLOCK_RATE, _CG_RATE = 0.01, 0.1


def payment_log(n_rows: int, n_days: int, seed: int = 0) -> pa.Table:
    """In the order of time, with `true_fraud`. The incumbent blocks the largest amounts.

    A stolen card pays several times in a few hours, for more than its owner does. A rogue merchant's payments look
    like any others, and only its earlier frauds give it away.
    """
    rng, n_cards, n_merchants = (
        np.random.default_rng(seed),
        n_rows // _ROWS_PER_CARD,
        n_rows // _ROWS_PER_MERCHANT,
    )
    day, card = rng.uniform(0, n_days, n_rows), rng.integers(n_cards, size=n_rows)
    merchant, stolen = rng.integers(n_merchants, size=n_rows), np.arange(n_rows) < _STOLEN_SHARE * n_rows
    first_of_burst = np.flatnonzero(stolen) // _BURST * _BURST
    day[stolen] = (day[first_of_burst] + rng.uniform(0, 0.2, stolen.sum())) % n_days
    card[stolen] = card[first_of_burst]
    amount = np.exp(rng.normal(3.3, 0.7, n_cards)[card] + rng.normal(0, 0.5, n_rows) + 1.2 * stolen).round(2)

    turns = np.where(rng.random(n_merchants) < _ROGUE_SHARE, rng.uniform(0, n_days, n_merchants), np.inf)[
        merchant
    ]
    fraud = stolen | ((day >= turns) & (day < turns + _ROGUE_DAYS) & (rng.random(n_rows) < _ROGUE_RATE))
    blocked, in_cg = amount > np.quantile(amount, 1 - _BLOCK_RATE), rng.random(n_rows) < _CG_RATE
    rows = pa.table(
        {
            "ts": pa.array(_START + (day * _SECONDS_A_DAY).astype("timedelta64[s]")).cast(
                pa.timestamp("us", "UTC")
            ),
            "card": [f"card-{number:07}" for number in card],
            "merchant": [f"shop-{number:05}" for number in merchant],
            "amount": amount,
            "in_cg": in_cg,
            "was_blocked": blocked,
            "is_fraud": pa.array(fraud.astype(np.int8), mask=blocked & ~in_cg),
            "true_fraud": fraud.astype(np.int8),
        }
    )
    return rows.sort_by("ts").add_column(0, "txn", [[f"pay-{number:09}" for number in range(n_rows)]])
