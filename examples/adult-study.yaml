# The paper's Figure 3 on the table of adult-paper.yaml: tabfraud study examples/adult-study.yaml
workdir: ../runs/adult-study
data:
  source: ../runs/adult.parquet
  label: income
  control_group: in_cg
  blocked: was_blocked
  exclude: [split]
models: [lgbm-cg, ft-small, ft-small-ssl]
study: {shares: [0.05, 0.1, 0.2, 0.4, 0.7]}
