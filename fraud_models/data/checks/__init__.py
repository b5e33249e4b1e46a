"""Checks on the data, made before any training. A finding stops the run, or is shown in the report."""
