"""A fused convolution on PyCUDA arrays: in one line, then as a tuned plan on a stream."""

import argparse
import time

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import driver, gpuarray

import cudnn_ffi as cudnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--api", choices=["graph", "legacy"], help="default: the best there is")
api = parser.parse_args().api

rng = np.random.default_rng(0)
images = rng.standard_normal((32, 56, 56, 64)).astype(np.float16)
filters = (rng.standard_normal((64, 3, 3, 64)) / 24).astype(np.float16)
offsets = rng.standard_normal(64).astype(np.float16)

# Shapes are always N, C, H, W. A transposed view keeps the channels last in memory, which is fast.
x = gpuarray.to_gpu(images).transpose((0, 3, 1, 2))
w = gpuarray.to_gpu(filters).transpose((0, 3, 1, 2))
bias = gpuarray.to_gpu(offsets)

y = cudnn.conv(x, w, bias, padding=1, activation="relu", api=api)

expected = np.tensordot(filters.astype(float), images[0, 9:12, 19:22], 3) + offsets
np.testing.assert_allclose(y.get()[0, :, 10, 20], np.maximum(expected, 0), atol=0.01)
print(f"cuDNN {cudnn.load().version} gave a {type(y).__name__} of shape {y.shape}")

# For a loop: choose the kernel by timing, check the arrays once, then only launch.
stream = driver.Stream()
plan = cudnn.conv.plan(x, w, bias, padding=1, activation="relu", tune=True, api=api)
step = plan.bind(x, w, bias, out=y, stream=stream)

started = time.perf_counter()
for _ in range(1000):
    step()
stream.synchronize()
print(f"{(time.perf_counter() - started) * 1e3:.0f} microseconds a call with {plan.engine}")
np.testing.assert_allclose(y.get()[0, :, 10, 20], np.maximum(expected, 0), atol=0.01)
