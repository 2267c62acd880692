"""Time from the start of a process to its first convolution result, with a warm file cache."""

import json
import statistics
import subprocess
import sys
import time

PROGRAMS = {
    "cudnn_ffi": """
import numpy as np, pycuda.autoinit, cudnn_ffi
from pycuda import gpuarray
x = gpuarray.to_gpu(np.ones((1, 32, 10, 10), np.float16))
w = gpuarray.to_gpu(np.ones((32, 32, 3, 3), np.float16))
print(cudnn_ffi.conv(x, w).get()[0, 0, 0, 0], flush=True)
""",
    "pytorch": """
import torch
x = torch.ones((1, 32, 10, 10), dtype=torch.float16).cuda()
w = torch.ones((32, 32, 3, 3), dtype=torch.float16).cuda()
print(torch.conv2d(x, w).cpu()[0, 0, 0, 0].item(), flush=True)
""",
}


def first_result(program):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        result = process.stdout.readline()
        elapsed = time.perf_counter() - started
    assert float(result) == 32 * 3 * 3
    return elapsed


def measure():
    _warming, *turns = ({n: first_result(code) for n, code in PROGRAMS.items()} for _ in range(4))
    return {"seconds": {n: round(statistics.median(t[n] for t in turns), 3) for n in PROGRAMS}}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
