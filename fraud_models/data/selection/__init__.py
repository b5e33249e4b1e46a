"""Selection-ratio weights: how likely each row was to get a label."""
