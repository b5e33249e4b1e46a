# The Fraud Detection Handbook's card payments, with every label. handbook.yaml lays selection bias over it.
workdir: ../runs/handbook-labelled
data:
  source: ${TABFRAUD_PUBLIC_DATA}/handbook.parquet
  label: TX_FRAUD
  id: TRANSACTION_ID
  time: TX_DATETIME
  entity: CUSTOMER_ID
  exclude: [TERMINAL_ID]
