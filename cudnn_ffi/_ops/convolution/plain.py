"""Convolution and its gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudnn_ffi._arguments import Ints, flag
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._descriptors.geometry import Padding
from cudnn_ffi._ops.convolution.arguments import Settings, check_gradient
from cudnn_ffi._ops.convolution.problems import ConvBackwardBias
from cudnn_ffi._planning.options import Keywords
from cudnn_ffi._planning.problem import Problem

if TYPE_CHECKING:
    from typing_extensions import Unpack


@Operation
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    residual: Array | None = None,
    activation: str | None = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """activation(x * w + bias + residual), a cross-correlation in 1, 2 or 3 dimensions.

    `x` is (N, C, *spatial), `w` is (K, C / groups, *window) and `bias` is (K,). `padding` is a
    number, one number or (before, after) pair for each axis, "valid", or "same", which gives
    ceil(size / stride) outputs. `activation` is "relu", "sigmoid", "tanh", "elu", "swish" or
    "gelu".
    """
    settings = Settings(stride, padding, dilation, groups, activation)
    return settings.forward(x, w, bias, residual)


@Operation
def conv_backward_data(
    dy: Array,
    w: Array,
    x_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    activation: str | None = None,
    y: Array | None = None,
    accumulate: bool = False,
    fold: bool = False,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradient of `conv` with respect to `x`.

    If `conv` had an `activation`, give it with the result `y`; "swish" and "gelu" have no gradient
    here. `accumulate` adds to `out`. `fold` runs cuDNN's folded pipeline, for the same result.
    """
    settings = Settings(stride, padding, dilation, groups, activation)
    return settings.backward_data(dy, w, x_shape, y, accumulate, fold)


@Operation
def conv_backward_weights(
    dy: Array,
    x: Array,
    w_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    activation: str | None = None,
    y: Array | None = None,
    accumulate: bool = False,
    bias_gradient: bool = False,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradient of `conv` with respect to `w`; with `bias_gradient`, the pair (dw, dbias).

    The other keywords are those of `conv_backward_data`.
    """
    settings = Settings(stride, padding, dilation, groups, activation)
    return settings.backward_weights(dy, x, w_shape, y, bias_gradient, accumulate)


@Operation
def conv_backward_bias(
    dy: Array,
    *,
    activation: str | None = None,
    y: Array | None = None,
    accumulate: bool = False,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradient of `conv` or `conv_transpose` with respect to `bias`."""
    activation = check_gradient(dy, y, activation)
    if not 3 <= dy.ndim <= 5:
        raise ValueError(f"dy must have 3, 4 or 5 axes (N, C, spatial), not shape {dy.shape}")
    return ConvBackwardBias(dy, y, activation, flag("accumulate", accumulate))
