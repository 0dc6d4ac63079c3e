"""A site's cameras and regions, as its file describes them."""
