"""The configuration file: its keys, how it is read, and how `tabfraud init` writes one."""
