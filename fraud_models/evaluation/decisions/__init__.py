"""From scores to actions: calibration, thresholds, and what they catch and cost."""
