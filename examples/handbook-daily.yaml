# The table of handbook.yaml, with labels a week late: tabfraud backtest examples/handbook-daily.yaml
workdir: ../runs/handbook-daily
data:
  source: ../runs/handbook.parquet
  label: TX_FRAUD
  id: TRANSACTION_ID
  time: TX_DATETIME
  control_group: in_cg
  blocked: was_blocked
  entity: CUSTOMER_ID
  exclude: [TERMINAL_ID]
  label_delay: 7d
seeds: 1
