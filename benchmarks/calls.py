"""Host time of one tiny convolution, called in each way, beside PyTorch and a bare cuDNN call."""

import itertools
import json
from functools import partial

import cupy
import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import torch
from pycuda import gpuarray, tools
from timing import host_seconds, side_by_side
from torch.nn.functional import conv2d

import cudnn_ffi as cudnn

X, W, Y = (1, 32, 10, 10), (32, 32, 3, 3), (1, 32, 8, 8)
TURNS, CALLS = 101, 100
UPLOADS = {
    "pycuda": partial(gpuarray.to_gpu, allocator=tools.DeviceMemoryPool().allocate),
    "cupy": cupy.asarray,
    "torch": partial(torch.tensor, device="cuda"),
}


def channels_last(upload, shape):
    n, c, h, w = shape
    array = upload(np.random.default_rng(0).standard_normal((n, h, w, c)).astype(np.float16))
    return getattr(array, "permute", array.transpose)((0, 3, 1, 2))


def one_line_calls(upload):
    conv, add = cudnn.conv, cudnn.add
    x, w, y, g = (channels_last(upload, shape) for shape in (X, W, Y, Y))
    bias, rates = upload(np.ones(W[0], np.float16)), (-1 / n for n in itertools.count(1000))
    constant, repeated = itertools.repeat(-0.001), itertools.repeat(x)
    many = channels_last(upload, (TURNS * (CALLS + 1), *X[1:]))
    unseen = iter([many[index : index + 1] for index in range(len(many))])
    return {
        "out": lambda: conv(x, w, out=y),
        "fresh": lambda: conv(x, w),
        "fused_out": lambda: conv(x, w, bias, activation="relu", out=y),
        "fused_fresh": lambda: conv(x, w, bias, activation="relu"),
        "repeated_address": lambda: conv(next(repeated), w, out=y),
        "unseen_address": lambda: conv(next(unseen), w, out=y),
        "constant_scalar": lambda: add(y, g, beta=next(constant), out=y),
        "changing_scalar": lambda: add(y, g, beta=next(rates), out=y),
    }


def measure():
    torch.backends.cudnn.benchmark = True
    x, w, y = (channels_last(gpuarray.to_gpu, shape) for shape in (X, W, Y))
    tx, tw = (channels_last(UPLOADS["torch"], shape) for shape in (X, W))
    bias, fused = UPLOADS["torch"](np.ones(W[0], np.float16)), torch.cudnn_convolution_relu
    plan = cudnn.conv.plan(x, w)
    bound = plan.bind(x, w, out=y)
    # cudnnBackendExecute through cffi, with the very plan and variant pack of the bound call.
    ((bare, *_),) = bound._launches.calls
    calls = {
        "bare": bare,
        "bound": bound,
        "plan": lambda: plan(x, w, out=y),
        "fresh_from_the_driver": lambda: cudnn.conv(x, w),
        "pytorch": lambda: conv2d(tx, tw),
        "pytorch_fused": lambda: fused(tx, tw, bias, (1, 1), (0, 0), (1, 1), 1),
        "pytorch_separate": lambda: conv2d(tx, tw, bias).relu_(),
    }
    for library, upload in UPLOADS.items():
        calls |= {f"{library}_{name}": call for name, call in one_line_calls(upload).items()}
    return {"host_us": side_by_side(partial(host_seconds, calls=CALLS, rounds=1), calls, TURNS)}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
