"""Loss terms over the embeddings of a batch."""
