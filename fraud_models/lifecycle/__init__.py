"""Keeping a model current: one replay loop, day by day, that serves both backtests and updates."""
