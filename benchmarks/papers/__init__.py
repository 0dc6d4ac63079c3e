"""The two papers' experiments. docs/papers.md has the results."""
