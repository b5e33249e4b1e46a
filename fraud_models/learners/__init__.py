"""The models, and how each is trained."""
