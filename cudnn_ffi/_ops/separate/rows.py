"""Normalising over the last axes of float32 or float64 data, by legacy calls."""

from __future__ import annotations

from collections.abc import Mapping

from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.variables import Scalar
from cudnn_ffi._tensors.view import View

Operands = Mapping[str, View]
"""By the operation's names. All have one rank: parameters and statistics broadcast."""


def _mean(algebra: Algebra, x: View, shape: Shape, out: View | None = None) -> View:
    return reduce_into(algebra.program, "mean", x, out or algebra.scratch(shape))


def normalise(program: Program, at: Operands, eps: Scalar, is_centred: bool, kept: int = 1) -> None:
    """Over all axes but the first `kept`."""
    algebra, x = Algebra(program, at["x"].spec), at["x"]
    shape = *x.shape[:kept], *[1] * (x.spec.ndim - kept)
    if is_centred:
        x = algebra.op("add", x, _mean(algebra, x, shape, at.get("mean")), beta=-1.0)
    variance = _mean(algebra, algebra.op("mul", x, x), shape)
    scaled(algebra, x, inverse_deviation(algebra, variance, eps, at), at, at["y"])


def inverse_deviation(algebra: Algebra, variance: View, eps: Scalar, at: Operands) -> View:
    square = algebra.op("add", variance, algebra.constant(algebra.number("eps", eps)))
    inv_std = algebra.over_root(algebra.fill(algebra.scratch(square.shape), 1), square)
    if "inv_std" in at:
        algebra.program.copy(inv_std, at["inv_std"])
    return inv_std


def scaled(algebra: Algebra, centred: View, inv_std: View, at: Operands, y: View) -> View:
    algebra.op("mul", centred, inv_std, out=y)
    for name, op in (("scale", "mul"), ("bias", "add")):
        if name in at:
            algebra.op(op, y, at[name], out=y)
    return y


def normalise_backward(program: Program, at: Operands) -> None:
    algebra, x, dy = Algebra(program, at["x"].spec), at["x"], at["dy"]
    shape = at["inv_std"].shape
    if "mean" in at:
        x = algebra.op("add", x, at["mean"], beta=-1.0)
    if "dbias" in at:
        reduce_into(program, "sum", dy, at["dbias"])
    normal = algebra.op("mul", x, at["inv_std"])
    if "scale" in at:
        reduce_into(program, "sum", algebra.op("mul", dy, normal), at["dscale"])
    dnormal = algebra.op("mul", dy, at["scale"]) if "scale" in at else algebra.scale(dy, 1.0)
    along = _mean(algebra, algebra.op("mul", dnormal, normal), shape)
    if "mean" in at:
        algebra.op("add", dnormal, _mean(algebra, dnormal, shape), beta=-1.0, out=dnormal)
    algebra.op("mul", normal, along, alpha=-1.0, out=dnormal, accumulate=True)
    algebra.op("mul", dnormal, at["inv_std"], out=at["dx"])
