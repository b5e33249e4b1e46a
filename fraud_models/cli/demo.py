"""The two demos: their simulated traffic and configurations, and live scoring from a raw log."""

import shutil
import tempfile
from datetime import timedelta

from fraud_models.bundle.bundle import load_bundle
from fraud_models.cli.simulate import write_log, write_traffic
from fraud_models.cli.template import write_template
from fraud_models.cli.terminal import show
from fraud_models.simulator.payment_log import payment_log
from fraud_models.simulator.traffic import Traffic
from fraud_models.storage.layout import MODEL
from fraud_models.storage.location import Location

TRAFFIC = Traffic(n_rows=80_000, n_features=20, fraud_rate=0.03, block_rate=0.03, cg_rate=0.1)
CONFIG = """\
# Simulated traffic. Edit this file, then: tabfraud run demo.yaml
workdir: .
data:
  source: simulated-traffic.parquet
  label: is_fraud
  id: txn
  time: ts
  control_group: in_cg
  blocked: was_blocked
  entity: customer
  amount: amount
  segment: channel
  scores: [incumbent_score]
"""
LOG_ROWS, LOG_DAYS = 40_000, 60
_LOG_SETTINGS = ("workdir=.", "data.label_delay=2d", "seeds=1")


def write_demo(workdir: str) -> str:
    """Returns the configuration's path. Files from an earlier demo stay, so that it resumes."""
    traffic, config = Location(workdir) / "simulated-traffic.parquet", Location(workdir) / "demo.yaml"
    if not traffic.is_file():
        write_traffic(TRAFFIC, traffic.uri, None)
    if not config.is_file():
        config.write(CONFIG.encode())
    return config.uri


def write_log_demo(workdir: str) -> str:
    """The same for a raw log, whose configuration `init` writes."""
    file, config = Location(workdir) / "simulated-log.parquet", Location(workdir) / "demo.yaml"
    if not file.is_file():
        write_log(Traffic(LOG_ROWS, n_days=LOG_DAYS), file.uri, None)
    if not config.is_file():
        for line in write_template(file.uri, {"label": "is_fraud"}, _LOG_SETTINGS, config.uri).notes:
            show(line)
    return config.uri


def score_live(workdir: str) -> None:
    """A thief tries the last card again and again. A copy of the model records it, so it can be repeated."""
    last = payment_log(LOG_ROWS, LOG_DAYS).slice(LOG_ROWS - 1).to_pylist()[0]
    show(f"\nLive scores, as someone pays with {last['card']} every five minutes:", style="bold")
    with tempfile.TemporaryDirectory() as scratch:
        model = load_bundle(shutil.copytree((Location(workdir) / MODEL).path, f"{scratch}/{MODEL}"))
        for number in range(1, 5):
            time = last["ts"] + timedelta(minutes=5 * number)
            payment = last | {"txn": f"live-{number}", "ts": time, "amount": round(3 * last["amount"], 2)}
            decided = model.decide(payment, reasons=True)
            model.record_payment(payment)
            reason = "".join(f"; {name}: {value}" for name, value in list(decided["reasons"].items())[:1])
            show(f"{time:%H:%M}  {decided['score']:.3f}  {decided['decision']}{reason}")
