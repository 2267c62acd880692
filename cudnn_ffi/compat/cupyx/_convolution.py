"""Convolutions, which write to an array that they are given, and their workspace limit."""

from collections.abc import Hashable
from typing import Any

import cudnn_ffi as cudnn
from cudnn_ffi._arguments import Ints, choice, integer
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.cache import Cache

from ._arguments import NCHW, channels_first, checked, contiguous

_max_workspace_size = 8 * 2**20
_needs_more: Cache[Hashable, bool] = Cache(1024)


def get_max_workspace_size() -> int:
    """The bytes of temporary memory that a convolution keeps to: 8 MiB at first."""
    return _max_workspace_size


def set_max_workspace_size(size: int) -> None:
    """Set that limit. A convolution goes past it only if no right engine fits."""
    global _max_workspace_size
    _max_workspace_size = integer("size", size, minimum=0)


def _convolve(
    operation: Any,
    arguments: tuple[Any, ...],
    out: Array,
    geometry: tuple[Ints, Ints, Ints | None, int],
    auto_tune: bool,
    tensor_core: str,
    deterministic: bool = False,
) -> None:
    choice("tensor_core", tensor_core, ("auto", "always", "never"))
    padding, stride, dilation, groups = geometry
    keywords = {"padding": padding, "stride": stride, "groups": groups, "out": out}
    keywords |= {"dilation": 1 if dilation is None else dilation}
    keywords |= {"tune": bool(auto_tune), "deterministic": bool(deterministic)}
    # Our limit also counts the copies that remedy a fault, so it may leave nothing where CuPy ran.
    forms = ((each.shape, each.strides, each.dtype) for each in (*arguments[:2], out))
    key = operation, repr(geometry), bool(deterministic), _max_workspace_size, *forms
    if not _needs_more[key]:
        try:
            operation(*arguments, workspace_limit=_max_workspace_size, **keywords)
            return
        except cudnn.NotSupportedError:
            _needs_more[key] = True
    operation(*arguments, **keywords)


def convolution_forward(
    x: Array,
    W: Array,
    b: Array | None,
    y: Array,
    pad: Ints,
    stride: Ints,
    dilation: Ints | None,
    groups: int,
    *,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = NCHW,
    w_layout: int = NCHW,
) -> None:
    """Write the cross-correlation of `x` with `W`, plus `b`, to `y`."""
    x = channels_first("d_layout", d_layout, contiguous("x", x))
    W = channels_first("w_layout", w_layout, contiguous("W", W))
    y = channels_first("d_layout", d_layout, checked("y", y))
    b = None if b is None else contiguous("b", b).reshape(-1)
    _convolve(cudnn.conv, (x, W, b), y, (pad, stride, dilation, groups), auto_tune, tensor_core)


def convolution_backward_data(
    W: Array,
    x: Array,
    b: Array | None,
    y: Array,
    pad: Ints,
    stride: Ints,
    dilation: Ints | None,
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = NCHW,
    w_layout: int = NCHW,
) -> None:
    """Write the transposed convolution of `x` with `W`, plus `b`, to `y`."""
    x = channels_first("d_layout", d_layout, contiguous("x", x))
    W = channels_first("w_layout", w_layout, contiguous("W", W))
    y = channels_first("d_layout", d_layout, checked("y", y))
    if b is not None and (checked("b", b).size,) != y.shape[1:2]:
        raise ValueError(f"b must have a value for each channel of y, not shape {b.shape}")
    settings = (pad, stride, dilation, groups), auto_tune, tensor_core, deterministic
    _convolve(cudnn.conv_backward_data, (x, W, y.shape), y, *settings)
    if b is not None:
        y += b.reshape(-1, *[1] * (y.ndim - 2))


def convolution_backward_filter(
    x: Array,
    gy: Array,
    gW: Array,
    pad: Ints,
    stride: Ints,
    dilation: Ints | None,
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = NCHW,
    w_layout: int = NCHW,
) -> None:
    """Write the gradient of the filter to `gW`."""
    x = channels_first("d_layout", d_layout, contiguous("x", x))
    gy = channels_first("d_layout", d_layout, contiguous("gy", gy))
    gW = channels_first("w_layout", w_layout, checked("gW", gW))
    settings = (pad, stride, dilation, groups), auto_tune, tensor_core, deterministic
    _convolve(cudnn.conv_backward_weights, (gy, x, gW.shape), gW, *settings)
