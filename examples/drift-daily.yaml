# Simulated traffic that drifts, behind a system that blocks 2%, with labels a week late. First:
#   tabfraud simulate runs/drift.parquet --rows 150000 --features 20 --days 60 --drift 4 --fraud-rate 0.02 --cg-rate 0.1
workdir: ../runs/drift-daily
data:
  source: ../runs/drift.parquet
  label: is_fraud
  id: txn
  time: ts
  control_group: in_cg
  blocked: was_blocked
  entity: customer
  exclude: [incumbent_score]
  label_delay: 7d
seeds: 1
