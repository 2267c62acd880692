"""Attention: GPU time beside PyTorch, host time beside cudnn-frontend, and a plan from disk."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile

import ml_dtypes
import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import torch
from pycuda import gpuarray
from timing import gpu_seconds, host_seconds, side_by_side
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import cudnn_ffi

LARGE, TINY = (4, 16, 4096, 128), (1, 2, 64, 64)
# The math back end stores all scores, which at this size takes many times as long.
BACK_ENDS = {
    "pytorch_cudnn": SDPBackend.CUDNN_ATTENTION,
    "pytorch_flash": SDPBackend.FLASH_ATTENTION,
    "pytorch_efficient": SDPBackend.EFFICIENT_ATTENTION,
}
NEW_PROCESS = f"""
import json, time
times = [time.perf_counter()]
import cudnn_ffi
from cudnn_ffi._cuda.site import current_site
attention, q = cudnn_ffi.attention, cudnn_ffi.TensorSpec({LARGE}, "bfloat16")
current_site().handle(cudnn_ffi.load())
times.append(time.perf_counter())
attention.plan(q, q, q, causal=True)
times.append(time.perf_counter())
print(json.dumps([times[1] - times[0], times[2] - times[1]]))
"""


def arrays(shape, count):
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(count)]


def gpu_times(causal):
    """Both sides allocate their results, and keep what the backward pass needs."""
    dy, *qkv = arrays(LARGE, 4)
    leaves = [each.detach().requires_grad_() for each in qkv]
    ours = functools.partial(cudnn_ffi.attention, *qkv, causal=causal, training=True)
    gradients = functools.partial(cudnn_ffi.attention_backward, dy, *qkv, *ours(), causal=causal)
    forward, backward = {"cudnn_ffi": ours}, {"cudnn_ffi": gradients}

    def pytorch(back_end):
        with sdpa_kernel(back_end):
            return scaled_dot_product_attention(*leaves, is_causal=causal)

    for name, back_end in BACK_ENDS.items():
        forward[name] = functools.partial(pytorch, back_end)
        y = forward[name]()
        backward[name] = functools.partial(torch.autograd.grad, y, leaves, dy, retain_graph=True)
        torch.testing.assert_close(ours().y, y, atol=0.03, rtol=0.03)
        torch.testing.assert_close(tuple(gradients()), backward[name](), atol=0.1, rtol=0.03)

    clock, results = functools.partial(gpu_seconds, calls=4, rounds=3), {}
    for direction, calls in (("forward", forward), ("backward", backward)):
        times = side_by_side(clock, calls, turns=5)
        ratio = times["cudnn_ffi"] / min(times[name] for name in BACK_ENDS)
        results[direction] = times | {"ratio_to_fastest": round(ratio, 3)}
    return results


def dropout_times():
    """Of a forward and a backward pass together."""
    (dy, *qkv), state = arrays(LARGE, 4), cudnn_ffi.dropout_state(0)
    leaves = [each.detach().requires_grad_() for each in qkv]

    def ours(api):
        saved = cudnn_ffi.attention(*qkv, dropout=0.1, state=state, training=True, api=api)
        return cudnn_ffi.attention_backward(dy, *qkv, *saved, dropout=0.1)

    def pytorch(back_end):
        with sdpa_kernel(back_end):
            y = scaled_dot_product_attention(*leaves, dropout_p=0.1)
        return torch.autograd.grad(y, leaves, dy)

    calls = {"cudnn_ffi": functools.partial(ours, None), "graph": functools.partial(ours, "graph")}
    calls |= {name: functools.partial(pytorch, back_end) for name, back_end in BACK_ENDS.items()}
    return side_by_side(functools.partial(gpu_seconds, calls=2, rounds=3), calls)


def frontend_call(q, k, v, y, **mask):
    """The front end's `execute` for attention, with all that can be made beforehand."""
    import cudnn as frontend

    handle, types = frontend.create_handle(), frontend.data_type
    graph = frontend.pygraph(
        io_data_type=types.BFLOAT16,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=handle,
    )
    inputs = [graph.tensor_like(each) for each in (q, k, v)]
    output, _ = graph.sdpa(*inputs, generate_stats=False, attn_scale=q.shape[3] ** -0.5, **mask)
    output.set_output(True).set_dim(y.shape).set_stride(y.stride())
    graph.build([frontend.heur_mode.A])
    workspace = torch.empty(graph.get_workspace_size(), device="cuda", dtype=torch.uint8)
    pack = dict(zip((*inputs, output), (q, k, v, y), strict=True))
    return frontend.__version__, lambda: graph.execute(pack, workspace, handle=handle)


def host_times():
    q, k, v, y, other_y = arrays(TINY, 5)
    plan = cudnn_ffi.attention.plan(q, k, v, causal=True)
    version, execute = frontend_call(q, k, v, other_y, use_causal_mask=True)
    calls = {"plan": lambda: plan(q, k, v, out=y), "bound": plan.bind(q, k, v, out=y)}
    *inputs, out = (gpuarray.to_gpu(np.ones(TINY, ml_dtypes.bfloat16)) for _ in range(4))
    calls |= {"plan_on_pycuda": lambda: plan(*inputs, out=out), "frontend": execute}
    clock = functools.partial(host_seconds, rounds=1)  # short turns, since the host's load varies
    times = side_by_side(clock, calls, turns=201)
    torch.testing.assert_close(y, other_y)
    ratio = round(times["plan"] / times["frontend"], 3)
    return times | {"plan_to_frontend": ratio, "frontend_version": version}


def planning_times():
    """`start` is the import, loading cuDNN, the context and the handle."""
    with tempfile.TemporaryDirectory() as cache:
        command, env = (
            [sys.executable, "-c", NEW_PROCESS],
            os.environ | {"CUDNN_FFI_CACHE_DIR": cache},
        )
        (_, compiled), *cached = (
            json.loads(subprocess.check_output(command, env=env)) for _ in range(4)
        )
    start, from_disk = map(statistics.median, zip(*cached, strict=True))
    seconds = {"start": start, "plan_from_disk": from_disk, "plan_compiled": compiled}
    return {name: round(each * 1e3, 1) for name, each in seconds.items()}


def measure():
    return {
        "gpu_us": {"full": gpu_times(False), "causal": gpu_times(True)},
        "dropout_us": dropout_times(),
        "host_us": host_times(),
        "new_process_ms": planning_times(),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
