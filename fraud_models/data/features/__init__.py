"""The one feature transform, shared by the Spark job and by scoring."""
