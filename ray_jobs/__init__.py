"""Ray jobs: they give the loops of `fraud_models` their data, workers and checkpoints."""
