"""The camera app and its web page: a client of the daemon's public protocol."""
