"""The Fraud Detection Handbook's baselines, fitted by scikit-learn and measured with our metrics.

The published figures are from Le Borgne, Siblini, Lebichot and Bontempi, "Reproducible Machine Learning
for Credit Card Fraud Detection" (2022). The goal is to be within 0.005 of each.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fraud_models.evaluation.metrics.daily import card_precision_at_k
from fraud_models.evaluation.metrics.ranking import average_precision

TOLERANCE = 0.005
# Model, published AP, published card precision@100.
BASELINES = {
    "Logistic regression": (make_pipeline(StandardScaler(), LogisticRegression()), 0.606, 0.291),
    "Random forest": (RandomForestClassifier(random_state=0), 0.658, 0.287),
}


def split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A week to train and a week to test, without the customers already known to be compromised."""
    table = table.assign(day=table["TX_DATETIME"].dt.normalize())
    table = table[table["day"] >= "2018-07-25"]
    first_fraud = table["day"].where(table["TX_FRAUD"] == 1).groupby(table["CUSTOMER_ID"]).transform("min")
    known = table["day"] - first_fraud >= pd.Timedelta(days=8)
    return table[table["day"] <= "2018-07-31"], table[
        table["day"].between("2018-08-08", "2018-08-14") & ~known
    ]


def main() -> int:
    path = Path(os.environ.get("TABFRAUD_PUBLIC_DATA", "")) / "handbook.parquet"
    if not path.is_file():
        print("Set TABFRAUD_PUBLIC_DATA to the folder that holds handbook.parquet.", file=sys.stderr)
        return 2
    train, test = split(pd.read_parquet(path))
    for name, rows in (("Train", train), ("Test", test)):
        print(f"{name}: {len(rows):,} rows, {rows['TX_FRAUD'].sum()} frauds")
    features = list(train.filter(regex="^TX_AMOUNT$|^TX_DURING_|_WINDOW$"))
    day, customer, label = (test[name].to_numpy() for name in ("day", "CUSTOMER_ID", "TX_FRAUD"))

    print("\n| Model | AP | Published | Card precision@100 | Published |\n|---|---|---|---|---|")
    gaps = []
    for name, (model, published_ap, published_precision) in BASELINES.items():
        score = model.fit(train[features], train["TX_FRAUD"]).predict_proba(test[features])[:, 1]
        ap, precision = average_precision(label, score), card_precision_at_k(day, customer, label, score)
        print(f"| {name} | {ap:.4f} | {published_ap} | {precision:.4f} | {published_precision} |")
        gaps += [abs(ap - published_ap), abs(precision - published_precision)]
    print(f"\nLargest gap: {max(gaps):.4f} (goal: {TOLERANCE})")
    return 0 if max(gaps) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
