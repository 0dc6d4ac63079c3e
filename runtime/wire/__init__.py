"""ZeroMQ sockets, keys, and the messages on them."""
