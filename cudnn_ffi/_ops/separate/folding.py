"""Shortening an axis of a large array by pooling, which is several times faster than reducing."""

from __future__ import annotations

import math

from cudnn_ffi._descriptors.pooling import PoolingDescriptor
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import MOST_ROWS
from cudnn_ffi._tensors.pieces import is_small
from cudnn_ffi._tensors.view import View

WINDOW = 16  # a power of two, so that a mean times its count is exactly the sum

_LEAST_SIZE = 1 << 16
_LANES = 64


def padding(size: int, window: int = WINDOW) -> int:
    """On each side, so that windows cover an axis."""
    return (-size % window + 1) // 2


def pays(x: View, axis: int) -> bool:
    """Whether `folded` takes the array, and is worth its call."""
    size, planes = x.shape[axis], math.prod(x.shape[:axis])
    fits = planes <= MOST_ROWS or size % _window(size) == 0
    return size > 1 and x.spec.size >= _LEAST_SIZE and fits and is_small(x.reshape(x.spec.size))


def _window(size: int) -> int:
    return min(WINDOW, 1 << (size - 1).bit_length())


def folded(
    program: Program, op: str, x: View, axis: int, out: View | None = None, in_order: bool = False
) -> View:
    """Partial sums or maxima of a row-major array. They go to `out` if they have its shape.

    Only `in_order` is each of them sure to be that of neighbours.
    """
    planes, size, width = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    is_long_row = width == 1 and size >= 4 * _LANES and planes <= MOST_ROWS
    lanes = math.gcd(size, _LANES) if is_long_row and not in_order else 1  # which coalesce reads
    height, width = size // lanes, width * lanes
    window = _window(height)
    count, before = -(-height // window), padding(height, window)
    shape = *x.shape[:axis], count * lanes, *x.shape[axis + 1 :]
    if not out or (out.shape, out.dtype) != (shape, x.dtype):
        out = program.scratch(shape, x.dtype)
    if planes > MOST_ROWS:  # the fault "grid_axis"
        planes, height, count = 1, planes * height, planes * count
    turn = slice(None, None, 1 if width > 1 else -1)  # threads run along the last axis
    descriptor = PoolingDescriptor(
        "avg" if op == "sum" else op,
        (window, 1)[turn],
        padding=(before, 0)[turn],
        library=program.library,
    )
    planar = ((x, [height, width]), (out, [count, width]))
    source, result = (each.reshape(1, planes, *sizes[turn]) for each, sizes in planar)
    program.call("cudnnPoolingForward", descriptor, window if op == "sum" else 1, source, 0, result)
    return out
