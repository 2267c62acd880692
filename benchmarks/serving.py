"""Attention's variants beside cudnn-frontend, lengths that change, and FP8 beside PyTorch."""

import json
import statistics
import time
from functools import partial

import cudnn as frontend
import numpy as np
import torch
from attention import arrays, frontend_call
from timing import gpu_seconds, side_by_side
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import cudnn_ffi

LENGTH, WINDOW = 8192, 1024
CAUSAL = {"diagonal_band_right_bound": 0}
# The queries, our keywords, and the front end's.
VARIANTS = {
    "causal": (LENGTH, {"causal": True}, CAUSAL),
    "window": (
        LENGTH,
        {"causal": True, "window": (WINDOW - 1, 0)},
        CAUSAL | {"diagonal_band_left_bound": WINDOW},
    ),
    "bottom_right": (
        WINDOW,
        {"causal": "bottom_right"},
        CAUSAL | {"diagonal_alignment": frontend.diagonal_alignment.BOTTOM_RIGHT},
    ),
}
clock = partial(gpu_seconds, calls=4, rounds=3)


def variant(queries, ours, theirs):
    (q, y, other), (k, v) = arrays((1, 16, queries, 128), 3), arrays((1, 16, LENGTH, 128), 2)
    calls = {"cudnn_ffi": partial(cudnn_ffi.attention, q, k, v, out=y, **ours)}
    _, calls["frontend"] = frontend_call(q, k, v, other, **theirs)
    times = side_by_side(clock, calls)
    torch.testing.assert_close(y, other, atol=0.03, rtol=0.03)
    return times


def first_calls(inputs, causal):
    """The median host time of a call whose shapes are new, in microseconds."""
    calls = {
        "cudnn_ffi": partial(cudnn_ffi.attention, causal=causal),
        "pytorch_flash": partial(scaled_dot_product_attention, is_causal=causal),
    }
    times = {name: [] for name in calls}
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        for operands in inputs:
            for name, call in calls.items():
                torch.cuda.synchronize()
                started = time.perf_counter()
                call(*operands)
                times[name].append(time.perf_counter() - started)
    medians = {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}
    return medians | {"compilations": sum(seconds > 0.2 for seconds in times["cudnn_ffi"])}


def changing_lengths():
    lengths = np.random.default_rng(0).permutation(4096)[:200] + 1
    (q,), cache = arrays((1, 16, 1, 128), 1), arrays((1, 16, 4096, 128), 2)
    growing = ((q, *(each[:, :, :length] for each in cache)) for length in range(1000, 1200))
    return {
        "prompt": first_calls((arrays((1, 16, length, 128), 3) for length in lengths), True),
        "token": first_calls(growing, False),
    }


def fp8_matmul():
    a, b = (each.to(torch.float8_e4m3fn) for each in arrays((LENGTH, LENGTH), 2))
    scale, result = torch.tensor(1 / 8, device="cuda"), {"out_dtype": torch.bfloat16}
    calls = {
        "cudnn_ffi": partial(
            cudnn_ffi.matmul, a, b.T, a_scale=scale, b_scale=scale, tune=True, **result
        ),
        "pytorch": partial(torch._scaled_mm, a, b.T, scale, scale, **result),
    }
    torch.testing.assert_close(*(call() for call in calls.values()), atol=0.1, rtol=0.03)
    return side_by_side(clock, calls)


if __name__ == "__main__":
    results = {"variants_us": {name: variant(*each) for name, each in VARIANTS.items()}}
    results |= {"new_length_us": changing_lengths(), "fp8_matmul_us": fp8_matmul()}
    print(json.dumps(results, indent=1))
