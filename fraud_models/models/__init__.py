"""The named models, and the work that a configuration asks for."""
