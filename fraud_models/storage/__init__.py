"""Files and folders, on a disk or in an object store: the work directory is all that stages share."""
