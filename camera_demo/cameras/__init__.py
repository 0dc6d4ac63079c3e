"""From a camera's address to its latest frame."""
