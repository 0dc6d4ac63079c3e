"""The gradient step, its batches and its losses."""
