"""Choosing where onnxruntime computes, without importing torch."""

import contextlib
import ctypes
import functools
import logging
import os
import sys
from typing import Any

import onnxruntime

from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.network.graphs.sessions import CPU

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"


@functools.cache
def providers_for(device: str) -> list[Any]:
    if device == "cpu" or (device == "auto" and not _gpu_count()):
        return [CPU]
    index = int(device.partition(":")[2] or 0)
    if index >= _gpu_count():
        raise OnlearnError(f"--device {device} is not there (the driver sees {_gpu_count()} GPUs): use cpu")
    if CUDA not in onnxruntime.get_available_providers():
        log.warning("this onnxruntime has no CUDA provider, so predictions run on the CPU")
        return [CPU]
    with contextlib.redirect_stdout(sys.stderr):  # it prints, and standard output may be carrying JSON
        onnxruntime.preload_dlls()
    options = {
        "device_id": index,
        "use_tf32": 0,  # the parity check vouches only for float32
        "arena_extend_strategy": "kSameAsRequested",  # the learner needs the same memory
        "cudnn_conv_algo_search": "HEURISTIC",  # a full search would be repeated for every snapshot
    }
    return [(CUDA, options), CPU]


def _gpu_count() -> int:
    """From the driver: onnxruntime lists its CUDA provider whether or not there is a GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
