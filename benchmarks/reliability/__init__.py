"""Faults on a real daemon. docs/reliability.md has the results."""
