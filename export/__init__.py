"""Snapshots: writing, checking, keeping, loading and scoring them."""

import os

# onnxruntime reads this when it is imported. Its Python switch comes too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
