# Real sales reports, of which inspectors checked the suspicious ones. No Control Group, no time, no row id.
workdir: ../runs/dmwr_sales
data:
  source: ${TABFRAUD_PUBLIC_DATA}/dmwr_sales.parquet
  label: Insp
  positive: [fraud]
  negative: [ok]
  unknown: [unkn]
  entity: ID  # the salesperson
