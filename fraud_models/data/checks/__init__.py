"""Checks on the data, made before any training and shown in the report."""
