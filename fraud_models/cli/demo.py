"""The demo's simulated traffic and its configuration."""

from fraud_models.cli.simulate import write_traffic
from fraud_models.simulator.traffic import Traffic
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


def write_demo(workdir: str) -> str:
    """Returns the configuration's path. Files from an earlier demo stay, so that it resumes."""
    traffic, config = Location(workdir) / "simulated-traffic.parquet", Location(workdir) / "demo.yaml"
    if not traffic.is_file():
        write_traffic(TRAFFIC, traffic.uri, None)
    if not config.is_file():
        config.write(CONFIG.encode())
    return config.uri
