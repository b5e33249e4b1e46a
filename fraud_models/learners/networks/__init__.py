"""The FT-Transformer. It knows nothing of objectives, workers or precision."""
