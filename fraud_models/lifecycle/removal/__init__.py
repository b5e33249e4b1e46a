"""Takes rows out of the work directory for good: those that have expired, and those that a user names."""
