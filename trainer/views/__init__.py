"""Ways to show a sample in another environment."""
