"""The HTTP API: a client of the protocol, like any other."""
