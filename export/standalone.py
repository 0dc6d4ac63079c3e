"""A snapshot as one self-contained file."""

import onnx

from onlearn.export.integrity import sealed
from onlearn.export.snapshot import Snapshot


def standalone(snapshot: Snapshot) -> bytes:
    model = onnx.load(snapshot.path, format="protobuf")  # loading takes in the external data
    model.ClearField("doc_string")
    return sealed(model.SerializeToString())
