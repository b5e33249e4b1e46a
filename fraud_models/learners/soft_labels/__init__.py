"""Soft labels for the rows whose outcome the production system hid."""
