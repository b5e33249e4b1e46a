# The Handbook's payments with every label, a week late: tabfraud backtest examples/handbook-daily.yaml
workdir: ../runs/handbook-daily
data:
  source: ${TABFRAUD_PUBLIC_DATA}/handbook.parquet
  label: TX_FRAUD
  id: TRANSACTION_ID
  time: TX_DATETIME
  entity: CUSTOMER_ID
  exclude: [TERMINAL_ID]
  label_delay: 7d
daily: {start: 2018-08-08}
