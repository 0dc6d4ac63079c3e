"""Data sets on disk, and the orders in which they are streamed."""
