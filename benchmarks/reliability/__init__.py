"""Faults on a real daemon. docs/reliability.md says how to run them."""
