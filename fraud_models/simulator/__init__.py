"""Synthetic traffic, and selection bias laid over a fully labelled table."""
