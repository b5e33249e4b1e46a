"""A trained model that travels: saving, loading and scoring."""
