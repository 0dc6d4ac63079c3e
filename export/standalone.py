"""A snapshot as one self-contained file, and its finder, if it has one, as a second."""

import json
from pathlib import Path

import onnx

from onlearn.export.file_names import METADATA_KEY
from onlearn.export.integrity import check_finder, sealed
from onlearn.export.portable import make_portable
from onlearn.export.snapshot import Snapshot


def standalone(snapshot: Snapshot, finder_name: str | None = None) -> bytes:
    """It can find only if it is told the name of the finder's file."""
    model, about = _with_weights(snapshot.path), dict(snapshot.metadata)
    if (finder := about.pop("finder", None)) and finder_name:
        about["finder"] = finder | {"file": finder_name}
    else:
        del model.graph.input[1:]
    make_portable(model)
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(about, ensure_ascii=False)})
    return sealed(model.SerializeToString())


def standalone_files(snapshot: Snapshot, path: Path) -> dict[Path, bytes]:
    """The finder comes first, so that no snapshot is written without it."""
    if not snapshot.finds:
        return {path: standalone(snapshot)}
    check_finder(snapshot.finder_path)
    finder, beside = _with_weights(snapshot.finder_path), path.with_name(f"{path.stem}.finder.onnx")
    return {beside: sealed(finder.SerializeToString()), path: standalone(snapshot, beside.name)}


def _with_weights(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf")  # loading takes in the external data
    model.ClearField("doc_string")
    return model
