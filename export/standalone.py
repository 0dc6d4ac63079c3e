"""A snapshot as one self-contained file."""

import onnx

from onlearn.export.snapshot import Snapshot


def standalone(snapshot: Snapshot) -> bytes:
    return onnx.load(
        snapshot.path, format="protobuf"
    ).SerializeToString()  # loading takes in the external data
