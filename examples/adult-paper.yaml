# The paper's Table 2 on Adult behind a system that blocks 25%, cut down to fit two cores. First:
#   tabfraud simulate runs/adult.parquet --over examples/adult.yaml --block-rate 0.25 --cg-rate 0.15
workdir: ../runs/adult-paper
data:
  source: ../runs/adult.parquet
  label: income
  control_group: in_cg
  blocked: was_blocked
  exclude: [split]
preset: paper
# Remove this line on a GPU, and FT-large's three rows run too.
models: [lgbm-cg, lgbm-pooled, lgbm-sr, ft-base, ft-base-ssl, ft-base-dml]
seeds: 3
# The paper's batches hold half of this Control Group, so they would make two steps an epoch.
pretrain: {epochs: 10, batch_size: 256}
finetune: {epochs: 20, batch_size: 128}
