"""Measuring a fleet."""
