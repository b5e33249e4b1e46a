"""Spark jobs: from raw traffic to Delta tables."""
