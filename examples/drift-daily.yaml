# Simulated traffic that drifts, with every label, a week late. First:
#   tabfraud simulate runs/drift.parquet --rows 500000 --features 20 --drift 4 --block-rate 0
workdir: ../runs/drift-daily
data:
  source: ../runs/drift.parquet
  label: is_fraud
  id: txn
  time: ts
  entity: customer
  exclude: [incumbent_score, in_cg, was_blocked]
  label_delay: 7d
