"""ONNX models in float16, beside onnxruntime's CUDA provider with I/O binding and CUDA graphs.

Each way runs in a process of its own. The first result counts from reading the file.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.transformers.onnx_model import OnnxModel
from timing import host_seconds

import cudnn_ffi as cudnn

sys.path.append(str(Path(__file__).parents[1]))
from tools import onnx_models

FILES = {name: exporter for name, exporter in onnx_models.FILES if exporter != "torchscript"}


def ours(name, folder, inputs):
    model = cudnn.onnx.load(onnx_models.path_of(name, FILES[name]), "float16")
    step = model.bind(**{key: cudnn.to_device(array) for key, array in inputs.items()})
    (result,) = step().values()
    return step, result.get


def theirs(name, folder, inputs, **provider):
    options, shape = onnxruntime.SessionOptions(), next(iter(inputs.values())).shape
    for size, value in (
        ("batch", shape[0]),
        ("batch_size", shape[0]),
        ("sequence_length", shape[1]),
    ):
        options.add_free_dimension_override_by_name(size, value)  # which folds the shapes
    providers = [("CUDAExecutionProvider", {"enable_cuda_graph": 1, **provider})]
    session = onnxruntime.InferenceSession(Path(folder, "half.onnx"), options, providers)
    assert session.get_providers()[0] == providers[0][0]
    binding, upload = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    for key, array in inputs.items():
        binding.bind_ortvalue_input(key, upload(array, "cuda"))
    binding.bind_output(session.get_outputs()[0].name, "cuda")
    session.run_with_iobinding(binding)
    return partial(session.run_with_iobinding, binding), binding.get_outputs()[0].numpy


WAYS = {
    "cudnn_ffi": ours,
    "cudnn_ffi_warm": ours,
    "onnxruntime": theirs,
    "onnxruntime_nhwc": partial(theirs, prefer_nhwc=1),
}


def one_way(way, name, batch, folder):
    inputs = onnx_models.inputs_of(name, batch)
    torch.cuda.synchronize()  # starting CUDA is on neither clock
    started = time.perf_counter()
    step, result = WAYS[way](name, folder, inputs)
    np.save(Path(folder, way), result())
    first_result = time.perf_counter() - started
    # A run of onnxruntime waits for its result, so ours waits as well.
    seconds = host_seconds(step, calls=1, rounds=100, until_done=True)
    return {"run_us": round(seconds * 1e6, 1), "first_result_s": round(first_result, 2)}


def write_half(name, folder):
    """By onnxruntime's own converter, which is not on its clock."""
    model = OnnxModel(onnx.load(onnx_models.path_of(name, FILES[name])))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(Path(folder, "half.onnx")))


def measure(name, batch, folder):
    found = {}
    for way in WAYS:
        with ProcessPoolExecutor(1) as fresh:
            found[way] = fresh.submit(one_way, way, name, batch, folder).result()
    first, *others = (np.load(Path(folder, f"{way}.npy")) for way in WAYS)
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=0.06 * np.abs(first).max())
    return found


if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["torch", "onnx", "onnxruntime"])  # slow to import
    results = {}
    for name in FILES:
        with tempfile.TemporaryDirectory() as folder:
            write_half(name, folder)
            results |= {f"{name}, batch {n}": measure(name, n, folder) for n in (1, 32)}
    print(json.dumps(results, indent=1))
