# The Handbook's payments behind a system that blocks the riskiest 1%, with a 5% Control Group. First:
#   tabfraud simulate runs/handbook.parquet --over examples/handbook-labelled.yaml --since 2018-08-01 --block-rate 0.01
workdir: ../runs/handbook
data:
  source: ../runs/handbook.parquet
  label: TX_FRAUD
  id: TRANSACTION_ID
  time: TX_DATETIME
  control_group: in_cg
  blocked: was_blocked
  entity: CUSTOMER_ID
  amount: TX_AMOUNT
  exclude: [TERMINAL_ID]
split: {valid_from: 2018-09-08, test_from: 2018-09-16}
