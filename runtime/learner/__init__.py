"""The process that learns: an intake thread and a worker thread."""
