"""The ServerApp, the ClientApp, and starting the SuperLink and the SuperNode that run them."""

import os

# Flower reads them when it is imported, here and in every process that it starts.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
