"""The configuration file: its keys, the names that they take, and how it is read."""
