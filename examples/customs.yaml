# Customs declarations, synthesised from real inspections. Every row has a label.
workdir: ../runs/customs
data:
  source: ${TABFRAUD_PUBLIC_DATA}/customs_declarations.parquet
  label: Fraud
  id: Declaration ID
  time: Date
  exclude: [Critical Fraud]  # it gives the label away
  categorical: [Office ID, Import Type, Import Use, Payment Type, Mode of Transport, HS6 Code]
