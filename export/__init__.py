"""Snapshots: writing, checking, keeping, loading and scoring them."""

import onlearn.trainer  # noqa: F401 (it turns onnxruntime's telemetry off, which must precede any import of that)
