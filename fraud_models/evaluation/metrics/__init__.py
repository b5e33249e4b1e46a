"""How good a score is, and how sure we can be of it."""
