"""The readout in ONNX: from `embedding` to `probabilities` and `known`."""

import numpy as np
import onnx.parser
from onnx import GraphProto, numpy_helper

from onlearn.trainer.classifier.readout import LEAST_PROGRESS, SHARPNESS, Readout

TEXT = """
readout (float[batch, {width}] embedding) => (float[batch, {classes}] probabilities, bool[batch] known) {{
    logits = Gemm <transB = 1> (embedding, weight, bias)
    best = ArgMax <axis = 1, keepdims = 0> (logits)

    top = ReduceMax (logits, across)
    lags = Sub (logits, top)
    mean = Gather (means, best)
    offset = Sub (mean, centre)
    overlaps = Gemm <transB = 1> (offset, weight)
    height = Gather (heights, best)
    column = Unsqueeze (height, across)
    both_heights = Add (column, heights)
    gaps = Sub (both_heights, overlaps)
    full = Max (gaps, zero)
    total_lag = ReduceSum (lags, across)
    total_lead = Neg (total_lag)
    total_full = ReduceSum (full, across)
    divisor = Add (total_full, tiny)
    share = Div (total_lead, divisor)
    progress = Max (share, least_progress)
    root = Sqrt (progress)
    scaled = Mul (full, root)
    softened = Div (scaled, sharpness)
    temperatures = Max (softened, one)
    tempered = Div (lags, temperatures)
    probabilities = Softmax (tempered)

    trained = Slice (embedding, start, trained_width, across)
    trained_mean = Slice (mean, start, trained_width, across)
    products = Mul (trained, trained_mean)
    toward_mean = ReduceSum (products, across)
    toward_origins = Gemm <transB = 1> (trained, origins)
    reach = Sub (toward_mean, toward_origins)
    limit = Gather (limits, best)
    margins = Sub (reach, limit)
    margin = ReduceMin <keepdims = 0> (margins, across)
    known = GreaterOrEqual (margin, zero)
}}
"""


def readout_graph(readout: Readout) -> GraphProto:
    classes, width = readout.weight.shape
    graph = onnx.parser.parse_graph(TEXT.format(classes=classes, width=width))
    floats = {name: value for name, value in vars(readout).items() if name != "class_ids"}
    floats |= {"sharpness": SHARPNESS, "least_progress": LEAST_PROGRESS, "tiny": 1e-6, "one": 1, "zero": 0}
    indices = {"across": 1, "start": 0, "trained_width": readout.origins.shape[1]}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v, np.float32), n) for n, v in floats.items())
    graph.initializer.extend(numpy_helper.from_array(np.array([v], np.int64), n) for n, v in indices.items())
    # A prefix on the inner names, which must not meet those of the traced network.
    shared = {"embedding", "probabilities", "known"}
    for tensor in graph.initializer:
        tensor.name = f"readout.{tensor.name}"
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [name if name in shared else f"readout.{name}" for name in names]
    return graph
