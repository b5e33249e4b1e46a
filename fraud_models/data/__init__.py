"""From a team's files to the rows that a model learns from."""
