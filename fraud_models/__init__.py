"""Fraud models under selection bias: everything that needs neither Spark nor Ray."""
