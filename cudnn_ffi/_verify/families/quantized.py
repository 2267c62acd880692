"""int8, int4 and FP8, against what their stored values give; experts; the causal convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import cudnn_ffi as cudnn
from cudnn_ffi._tensors.dtypes import FP8, HALVES, QUANTIZED
from cudnn_ffi._verify.case import Case
from cudnn_ffi._verify.families import attention as attentions
from cudnn_ffi._verify.families import convolutions, products
from cudnn_ffi._verify.families.elementwise import activated
from cudnn_ffi._verify.tape import Tensor, concatenate, gradients

_SPREAD = 16
_RANGES = {"int8": (-128, 127), "float8_e4m3fn": (-448, 448), "float8_e5m2": (-57344, 57344)}


def _stored(case: Case, shape: Sequence[int], dtype: str) -> Tensor:
    return case.tensor((case.rng.standard_normal(shape) * _SPREAD).clip(-127, 127), dtype)


def _scale(case: Case, typical: float, shape: Sequence[int]) -> Any:
    """From the host, or on the GPU: one, or one for each channel."""
    values = typical * case.rng.uniform(0.5, 1.5, case.pick((), (), shape, shape))
    on_host = np.ndim(values) == 0 and case.chance(0.5)
    return float(np.float32(values)) if on_host else case.tensor(values, "float32")


def _check(
    case: Case, operation: Any, given: dict[str, Any], y: Tensor, channels: Sequence[int]
) -> None:
    """Draw what follows the scaled sums `y`. A bias has the shape `channels` there."""
    data = next(iter(given.values())).dtype
    if case.chance(0.5):
        given["bias"] = case.normal([math.prod(channels)], dtype=case.pick("float32", "float16"))
        y += given["bias"].reshape(*channels)
    if case.chance(0.2):
        given["residual"] = case.normal(y.shape, dtype=case.pick("float32", "bfloat16"))
        y += given["residual"]
    given["activation"] = case.pick(None, None, "relu", "gelu")
    y, terms = activated(y, given["activation"]), 1.5
    given["out_dtype"] = dtype = case.pick("float32", *HALVES, case.pick(*QUANTIZED))
    case.dtype = dtype if dtype != "float32" or data == "int8" else "float16"
    case.dtype = "bfloat16" if data == "bfloat16" and dtype not in QUANTIZED else case.dtype
    if dtype in QUANTIZED:
        given["out_scale"] = scale = _scale(case, 1 / 40, ())
        y, terms = Tensor((y / scale).data.clip(*_RANGES[dtype])), 60 if dtype == "int8" else 2
    case.check(operation, given, {"y": y}, sizes={"y": terms}, out_dtype=dtype)


def matmul(case: Case) -> None:
    (a, b), first = products.factors(case), case.pick("int8", *QUANTIZED)
    b_shape = b.shape[-2:] if case.chance(0.7) else b.shape
    a, b = (
        _stored(case, a.shape, first),
        _stored(case, b_shape, first if first == "int8" else case.pick(*FP8)),
    )
    if first == "int8" and case.chance(0.3):
        case.check(
            cudnn.matmul, {"a": a, "b": b}, {"y": (a @ b).data.astype(int)}, out_dtype="int32"
        )
        return
    scales = {"a_scale": _scale(case, 1 / _SPREAD, (*a.shape[:-1], 1))}
    scales["b_scale"] = _scale(case, a.shape[-1] ** -0.5 / _SPREAD, b.shape[-1:])
    y = a @ b * scales["a_scale"] * scales["b_scale"]
    _check(case, cudnn.matmul, {"a": a, "b": b, **scales}, y, b.shape[-1:])


def weights(case: Case) -> None:
    case.dtype, case.layout = case.pick(*HALVES), case.layout.replace("NHWC", "NCHW")
    block, blocks, columns = (
        case.pick(2, 16, 32, 128),
        case.size(4),
        case.pick(8, 64, case.size(100)),
    )
    a, shape = (
        case.normal((*case.shape(case.between(1, 2), 70), block * blocks)),
        (block * blocks, columns),
    )
    given: dict[str, Any] = {"a": a}
    if case.chance(0.4):
        values = case.rng.integers(-8, 8, shape)
        given |= {"b": case.tensor(values[::2] % 16 + values[1::2] % 16 * 16, "uint8"), "b_bits": 4}
        b = Tensor(values)
    else:
        b = given["b"] = _stored(case, shape, case.pick(*QUANTIZED))
    typical = 1 / (shape[0] ** 0.5 * (b.data.std() + 1))
    if case.chance(0.7):
        scales = typical * case.rng.uniform(0.5, 1.5, (blocks, columns))
        given["b_scale"] = case.tensor(scales, case.pick(case.dtype, "float32"))
        b = b * given["b_scale"].data.repeat(block, 0)
    else:
        given["b_scale"] = _scale(case, typical, [columns])
        b = b * given["b_scale"]
    _check(case, cudnn.matmul, given, a @ b, [columns])


def conv(case: Case) -> None:
    (x, w, geometry), dtype = (
        convolutions.layer(case, case.pick(1, 2, 2, 3)),
        case.pick("int8", *QUANTIZED),
    )
    x, w = _stored(case, x.shape, dtype), _stored(case, w.shape, dtype)
    y, given = convolutions.convolved(x, w, **geometry), {"x": x, "w": w, **geometry}
    if dtype == "int8" and case.chance(0.3):
        case.check(cudnn.conv, given, {"y": y.data.round().astype(int)}, out_dtype="int32")
        return
    channels = w.shape[0], *[1] * (len(w.shape) - 2)
    given["x_scale"] = _scale(case, 1 / _SPREAD, ())
    given["w_scale"] = each = _scale(case, w.data[0].size ** -0.5 / _SPREAD, w.shape[:1])
    each = each.reshape(*channels) if getattr(each, "shape", ()) else each
    _check(case, cudnn.conv, given, y * given["x_scale"] * each, channels)


def attention(case: Case) -> None:
    at, dtype = attentions.heads(case), FP8[0]
    at |= {name: _stored(case, at[name].shape, dtype) for name in "qkv"}
    at |= {"scale": at["scale"] / _SPREAD**2, "causal": case.chance(0.5)}
    y, case.dtype = attentions.defined(at)[0] * 2, dtype
    # The pattern rounds each weight to FP8, and those errors do not cancel where the terms do.
    terms = attentions.defined(at | {"v": Tensor(abs(at["v"].data))})[0].data * 2
    case.check(cudnn.attention, at | {"v_scale": 2.0}, {"y": y}, sizes={"y": terms})


def experts(case: Case) -> None:
    case.dtype, case.layout = case.pick(*HALVES), case.layout.replace("NHWC", "NCHW")
    rows, count = case.size(257), case.size(5)
    k, n = (case.pick(8, 64, 128, case.size(100)) for _ in range(2))
    a, b = case.normal((rows, k)), case.normal((count, k, n), k**-0.5)
    ends = np.r_[0, np.sort(case.rng.integers(0, rows + 1, count - 1)), rows]
    y = concatenate([a[ends[e] : ends[e + 1]] @ b[e] for e in range(count)], 0)
    given = {"a": a, "b": b, "offsets": case.pick(ends.tolist(), case.tensor(ends, "int32"))}
    case.check(cudnn.grouped_matmul, given, {"y": y}, sizes={"y": 1})
    da, db = gradients([(y, dy := case.normal(y.shape))], a, b)
    sizes = {"da": 2 * (n / k) ** 0.5, "db": 2 * rows**0.5}
    case.check(
        cudnn.grouped_matmul_backward, {"dy": dy, **given}, {"da": da, "db": db}, sizes=sizes
    )


def causal_conv(case: Case) -> None:
    x, window = (
        case.normal((case.size(3), case.size(33), case.size(257))),
        case.pick(1, 2, 3, 4, 4, 7, 9, 16),
    )
    inputs = {"x": x, "w": case.normal((x.shape[1], window), window**-0.5)}
    wide, y = x.padded([window - 1], [0]), x * 0
    for tap in range(window):
        y += wide[..., tap : tap + x.shape[2]] * inputs["w"][:, tap : tap + 1]
    if case.chance(0.7):
        inputs["bias"] = case.normal(x.shape[1:2])
        y += inputs["bias"].reshape(-1, 1)
    given = {**inputs, "activation": (gate := case.pick(None, "silu"))}
    case.check(cudnn.causal_conv, given, {"y": (y := activated(y, gate))}, sizes={"y": 1})
    found = gradients([(y, dy := case.normal(y.shape))], *inputs.values())
    expected = {f"d{name}": gradient for name, gradient in zip(inputs, found, strict=True)}
    sizes = {"dx": 1} | dict.fromkeys(("dw", "dbias"), 2 * x.data[:, 0].size ** 0.5)
    case.check(cudnn.causal_conv_backward, {"dy": dy, **given}, expected, sizes=sizes)
