"""A model's life: it is chosen, refitted, released, kept current, rolled back, and its rows are erased."""
