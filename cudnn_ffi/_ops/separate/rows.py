"""Layer and RMS norm of the rows of a float32 matrix, by legacy calls."""

from __future__ import annotations

from collections.abc import Mapping

from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.variables import (
    Scalar,
)
from cudnn_ffi._tensors.view import View

Operands = Mapping[str, View]
"""By the operation's names. Parameters are one row, and statistics one column."""


def _mean(algebra: Algebra, x: View, out: View | None = None) -> View:
    return reduce_into(algebra.program, "mean", x, out or algebra.scratch((x.shape[0], 1)))


def normalise(program: Program, at: Operands, eps: Scalar, is_centred: bool) -> None:
    algebra, x = Algebra(program, at["x"].spec), at["x"]
    if is_centred:
        x = algebra.op("add", x, _mean(algebra, x, at.get("mean")), beta=-1.0)
    square = algebra.op(
        "add", _mean(algebra, algebra.op("mul", x, x)), algebra.constant(algebra.number("eps", eps))
    )
    inv_std = algebra.over_root(algebra.fill(algebra.scratch(square.shape), 1), square)
    if "inv_std" in at:
        program.copy(inv_std, at["inv_std"])
    y = algebra.op("mul", x, inv_std, out=at["y"])
    algebra.op("mul", y, at["scale"], out=y)
    if "bias" in at:
        algebra.op("add", y, at["bias"], out=y)


def normalise_backward(program: Program, at: Operands) -> None:
    algebra, x, dy = Algebra(program, at["x"].spec), at["x"], at["dy"]
    if "mean" in at:
        x = algebra.op("add", x, at["mean"], beta=-1.0)
        reduce_into(program, "sum", dy, at["dbias"])
    normal = algebra.op("mul", x, at["inv_std"])
    reduce_into(program, "sum", algebra.op("mul", dy, normal), at["dscale"])
    dnormal = algebra.op("mul", dy, at["scale"])
    along = _mean(algebra, algebra.op("mul", dnormal, normal))
    if "mean" in at:
        algebra.op("add", dnormal, _mean(algebra, dnormal), beta=-1.0, out=dnormal)
    algebra.op("mul", normal, along, alpha=-1.0, out=dnormal, accumulate=True)
    algebra.op("mul", dnormal, at["inv_std"], out=at["dx"])
