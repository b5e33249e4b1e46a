"""MLflow: logging a release to a tracking server, and scoring with the model that is registered there."""
