"""Users' tables, read as Arrow batches."""
