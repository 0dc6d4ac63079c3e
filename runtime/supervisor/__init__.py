"""The process that starts, watches and restarts the learner and the server."""
