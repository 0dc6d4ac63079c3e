"""Measurements of the product as a whole."""
