"""The page's HTTP side. Most routes pass one request on to the daemon."""
