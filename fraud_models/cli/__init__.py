"""The `tabfraud` command."""
