"""The work directory, which is all that stages share."""
