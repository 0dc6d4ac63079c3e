"""The Python client, and what is built on it."""
