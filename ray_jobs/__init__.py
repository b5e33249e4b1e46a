"""Ray jobs: they give the loops of `fraud_models` their data, workers and checkpoints.

Ray reads its settings when it is imported, so this package's modules import it inside `ray_cluster` only.
"""
