"""Random data, comparisons and optional libraries for the GPU tests.

References are computed in float64 on the CPU, by NumPy or PyTorch.
"""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._backend.target import Target
from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._tensors.dtypes import decode, encode

ROOT = Path(__file__).parents[2]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

# An element's error, relative to TERMS times the sum of its size and its `typical_sizes`, or to the
# largest element if that is less. A few roundings in each type, and in float32 far below TF32's.
TOLERANCE = {"float16": 3e-3, "bfloat16": 2.4e-2, "float32": 2e-5, "float64": 1e-12}
TERMS, LONG_AXIS, SMALLEST_ROW = 2.5, 16, 1 / 8

PADDED_DROPOUT = pytest.mark.limited_by("rnn_padded_dropout", unless="rnn_dropout_unscaled")


class Optional:
    """A module that is imported when first used, and skips the test if it is missing."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") or attribute == "pytestmark":
            raise AttributeError(attribute)
        cudnn.load()  # first, or PyTorch's copy of cuDNN would be the one in the process
        return getattr(pytest.importorskip(self._name), attribute)


torch = Optional("torch")
functional = Optional("torch.nn.functional")
cupy = Optional("cupy")


def afresh(work):
    """On a new thread, which has no plan in memory and takes its workspace with it."""
    current_site().context.left_by_threads.clear()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def with_alternatives(plan):
    """For a problem that has several engines on every release."""
    others = plan.alternatives()
    assert others, f"{plan} has no alternative"
    return [plan, *others]


def has_fault(name):
    library = cudnn.load()
    return Target(library, current_site().handle(library)).has_fault(name)


def random(shape, dtype="float32", seed=0):
    """Normal float64 values that `dtype` holds exactly."""
    values = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)]).standard_normal(shape)
    return decode(encode(values, dtype), dtype).astype(np.float64)


def leaf(values):
    """A float64 CPU tensor that PyTorch computes a gradient for."""
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def to_host(array):
    if hasattr(array, "detach"):
        return array.detach().cpu().double().numpy()
    if hasattr(array, "copy_to_host"):
        return array.copy_to_host()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def typical_sizes(expected, by_rows):
    """For each element, the root mean square of the smallest row through it, along any long axis.

    Sums that cancel are no better than their terms, which are about that large.
    """
    squares = np.square(expected)
    overall = sizes = squares.sum() / max(squares.size, 1) or 1.0
    for axis, length in enumerate(expected.shape):
        if by_rows and length >= LONG_AXIS:
            sizes = np.minimum(sizes, squares.mean(axis, keepdims=True))
    return np.maximum(sizes**0.5, overall**0.5 * SMALLEST_ROW)


def assert_close(actual, expected, dtype="float32", by_rows=True):
    """Element by element. Where whole rows cancel, they cannot be judged `by_rows`."""
    actual, expected = (np.asarray(to_host(each), np.float64) for each in (actual, expected))
    assert actual.shape == expected.shape
    sizes = TERMS * (np.abs(expected) + typical_sizes(expected, by_rows))
    errors = np.abs(actual - expected) / np.minimum(sizes, np.abs(expected).max(initial=0) or 1)
    wrong = np.argwhere(~(np.atleast_1d(errors) <= TOLERANCE[dtype]))
    assert not len(wrong), (
        f"{len(wrong)} of {actual.size} elements are wrong in {dtype}, by up to "
        f"{errors.max():.2e}, the first at {tuple(wrong[0].tolist())}"
    )


def run_python(code, *arguments, **environment):
    """Run code that could crash in a process of its own, and return what it printed."""
    source = [code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", *source, *arguments],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONPATH": paths} | environment,
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr[-3000:]}"
    return result.stdout


def run_function(function, *arguments, **environment):
    """Run a test module's function in a process of its own, and return what it printed."""
    module, name = function.__module__, function.__name__
    return run_python(f"from {module} import {name}; {name}(*{arguments!r})", **environment)


def convolved(x, w):
    """A convolution of host arrays by its definition, with no padding."""
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, w)
