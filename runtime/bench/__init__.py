"""`onlearn bench`: methods compared over seeds, in one process."""
