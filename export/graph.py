"""Building a snapshot's ONNX graph. The network is traced once, and after that only weights change."""

import json
import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import nn

from onlearn.export.layout import METADATA_KEY, weight_file_name
from onlearn.export.readout_graph import readout_graph
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.readout import Readout

OPSET = 20  # onnx's own default is past what onnxruntime loads
PAGE = 4096  # onnxruntime maps a tensor into memory only from a page boundary


@dataclass(frozen=True)
class WeightFile:
    name: str
    data: bytes
    references: list[TensorProto]


def pack(arrays: Mapping[str, np.ndarray]) -> WeightFile:
    """One external-data file, named by its hash, and the initializers that point into it."""
    data, offsets = bytearray(), {}
    for name, array in arrays.items():
        data += bytes(-len(data) % PAGE if array.nbytes >= PAGE else -len(data) % 64)
        offsets[name] = len(data)
        data += array.tobytes()
    file_name = weight_file_name(bytes(data))
    references = []
    for name, array in arrays.items():
        tensor = TensorProto(
            name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ("location", file_name), ("offset", offsets[name]), ("length", array.nbytes):
            tensor.external_data.add(key=key, value=str(value))
        references.append(tensor)
    return WeightFile(file_name, bytes(data), references)


class Template:
    """The graph from `image` to `embedding`, less the weights of the network that was traced."""

    def __init__(self, network: nn.Module, image_size: int) -> None:
        self._model = _trace(network, image_size)
        graph, state = self._model.graph, network.state_dict()
        self._names = [tensor.name for tensor in graph.initializer if tensor.name in state]
        constants = [tensor for tensor in graph.initializer if tensor.name not in state]
        graph.ClearField("initializer")
        graph.initializer.extend(constants)
        self._model = onnx.ModelProto.FromString(self._model.SerializeToString())  # frees the weights

    def weights(self, network: nn.Module, prefix: str) -> WeightFile:
        state = network.state_dict()
        return pack({name: state[name].numpy() for name in self._names if name.startswith(prefix)})

    def snapshot(self, references: list[TensorProto], readout: Readout, metadata: dict[str, Any]) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        graph.initializer.extend(references)
        head = readout_graph(readout)
        graph.initializer.extend(head.initializer)
        graph.node.extend(head.node)
        graph.ClearField("output")
        graph.output.extend(
            [head.output[0], head.input[0], head.output[1]]
        )  # probabilities, embedding, known
        helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata, ensure_ascii=False)})
        return model.SerializeToString()


def _trace(network: nn.Module, image_size: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8),),
                input_names=["image"],
                output_names=["embedding"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                optimize=False,  # the optimiser folds weights together and keeps their names
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise OnlearnError(
            "torch cannot export this backbone to ONNX: start a new folder with another"
        ) from error
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold paths of the source files, and are most of the graph's bytes.
    graph = model.graph
    graph.ClearField("value_info")
    for item in (graph, *graph.node, *graph.input, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    for node in graph.node:
        node.ClearField("name")
    model.producer_name, model.producer_version = "onlearn", ""
    return model
