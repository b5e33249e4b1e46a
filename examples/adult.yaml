# UCI Adult. Every row has a label, so all of it is the Control Group.
workdir: ../runs/adult
data:
  source: ${TABFRAUD_PUBLIC_DATA}/adult.parquet
  label: income
  positive: [">50K", ">50K."]
  negative: ["<=50K", "<=50K."]
  exclude: [split]
