"""Features that are computed, and not read from a column. The transform takes them like any other numbers."""
