"""Host time of one tiny convolution, called in each way, beside PyTorch and a bare cuDNN call."""

import itertools
import json
from functools import partial

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import torch
from pycuda import gpuarray, tools
from timing import host_seconds, side_by_side
from torch.nn.functional import conv2d

import cudnn_ffi as cudnn

X, W, Y = (1, 32, 10, 10), (32, 32, 3, 3), (1, 32, 8, 8)
ROTATED_BUFFERS = 16


def channels_last(shape, **allocation):
    n, c, h, w = shape
    host = np.random.default_rng(0).standard_normal((n, h, w, c)).astype(np.float16)
    return gpuarray.to_gpu(host, **allocation).transpose((0, 3, 1, 2))


def measure():
    torch.backends.cudnn.benchmark = True
    conv = cudnn.conv
    x, w, y = map(channels_last, (X, W, Y))
    bias = gpuarray.to_gpu(np.ones(W[0], np.float16))
    pooled = channels_last(X, allocator=tools.DeviceMemoryPool().allocate)
    buffers = [(channels_last(X), channels_last(Y)) for _ in range(ROTATED_BUFFERS)]
    rotation = itertools.cycle(buffers)
    tx, tw, ty, tbias = (torch.as_tensor(array, device="cuda") for array in (x, w, y, bias))

    plan = conv.plan(x, w)
    bound = plan.bind(x, w, out=y)
    # cudnnBackendExecute through cffi, with the very plan and variant pack of the bound call.
    ((bare, _, _),) = bound._launches.calls

    def rotating():
        source, result = next(rotation)
        conv(source, w, out=result)

    calls = {
        "bare": bare,
        "bound": bound,
        "plan": lambda: plan(x, w, out=y),
        "one_line": lambda: conv(x, w, out=y),
        "one_line_rotating": rotating,
        "one_line_fresh_pooled": lambda: conv(pooled, w),
        "one_line_fresh": lambda: conv(x, w),
        "one_line_on_tensors": lambda: conv(tx, tw, out=ty),
        "pytorch": lambda: conv2d(tx, tw),
        "one_line_bias_relu": lambda: conv(x, w, bias, activation="relu", out=y),
        "pytorch_bias_relu": lambda: conv2d(tx, tw, tbias).relu_(),
    }
    return {"host_us": side_by_side(partial(host_seconds, rounds=1), calls, turns=201)}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
