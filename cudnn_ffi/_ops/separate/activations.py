"""Activations by legacy calls alone: by cuDNN's kernel, or put together where it has none.

Operands have one shape and no gaps, and their axes are in one order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from cudnn_ffi._descriptors.activation import MODES, ActivationDescriptor
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.formulas import DEFINITIONS, NORMAL_LOGIT, NORMAL_REACH, evaluate
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import packed
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.pieces import merged, pieces
from cudnn_ffi._tensors.view import View


def has_kernel(program: Program, mode: str) -> bool:
    return mode in MODES and (mode != "swish" or program.library.features.swish)


def activate(
    program: Program, mode: str, x: View, y: View, coefficient: float | None = None
) -> None:
    if has_kernel(program, mode):
        descriptor = ActivationDescriptor(mode, coefficient=coefficient, library=program.library)
        for source, result in pieces(x, y):
            program.call("cudnnActivationForward", descriptor, 1.0, source, 0.0, result)
        return
    x, y = merged(x, y)
    with program.temporaries(), packed(program, [x], [y], widen=HALVES) as (x, y):
        algebra = Algebra(program, x.spec)
        if mode in DEFINITIONS:
            program.copy(evaluate(partial(formula_step, algebra), mode, coefficient, x), y)
            return
        if mode == "gelu":
            x = algebra.op("max", x, algebra.constant(-NORMAL_REACH))
            gate = _normal_distribution(algebra, _clipped(algebra, x))
        else:
            gate = algebra.sigmoid(algebra.scale(x, _beta(coefficient)))
        algebra.op("mul", x, gate, out=y)


def activate_backward(
    program: Program,
    mode: str,
    y: View,
    dy: View,
    x: View,
    dx: View,
    coefficient: float | None = None,
) -> None:
    """swish, gelu and the `DEFINITIONS` do not look at `y`."""
    if has_kernel(program, mode):
        descriptor = ActivationDescriptor(mode, coefficient=coefficient, library=program.library)
        for *sources, result in pieces(y, dy, x, dx):
            program.call("cudnnActivationBackward", descriptor, 1.0, *sources, 0.0, result)
        return
    dy, x, dx = merged(dy, x, dx)
    with program.temporaries(), packed(program, [dy, x], [dx], widen=HALVES) as (dy, x, dx):
        algebra = Algebra(program, x.spec)
        if mode in DEFINITIONS:
            program.copy(evaluate(partial(formula_step, algebra), mode, coefficient, dy, x), dx)
            return
        if mode == "gelu":
            x = _clipped(algebra, x)
            gate = _normal_distribution(algebra, x)
            slope = algebra.exp(algebra.op("mul", x, x, alpha=-0.5), 1 / math.sqrt(2 * math.pi))
        else:
            x = algebra.scale(x, _beta(coefficient))
            gate = algebra.sigmoid(algebra.scale(x, 1.0))
            slope = algebra.op("mul", gate, algebra.op("not", gate))
        algebra.op("mul", x, slope, out=gate, accumulate=True)
        algebra.op("mul", dy, gate, out=dx)


def activate_backward_from_input(
    program: Program,
    mode: str,
    dy: View,
    x: View,
    dx: View,
    coefficient: float | None = None,
) -> None:
    """Where the result was not kept. The operands are row-major."""
    y = x
    if mode not in ("swish", "gelu", *DEFINITIONS):
        activate(program, mode, x, y := program.scratch(x.shape, x.dtype), coefficient)
    activate_backward(program, mode, y, dy, x, dx, coefficient)


def formula_step(algebra: Algebra, mode: str, x: View, other: View | float | None = None) -> View:
    """One step of a formula, into new scratch memory."""
    if mode == "softplus":
        return _softplus(algebra, x)
    if other is None:
        activate(algebra.program, mode, x, y := algebra.scratch(x.shape))
        return y
    if isinstance(other, View):
        return (
            algebra.where_positive(other, x) if mode == "relu_bwd" else algebra.op(mode, x, other)
        )
    return (
        algebra.scale(x, other) if mode == "mul" else algebra.op(mode, x, algebra.constant(other))
    )


def _softplus(algebra: Algebra, x: View) -> View:
    """max(x, 0) + log(1 + e) for e = exp(-|x|). No legacy call takes logarithms, but this one is
    2 atanh(z) for z = e / (2 + e), which is a sigmoid and at most 1/3."""
    z = algebra.op("min", x, x, beta=-1.0)
    algebra.sigmoid(algebra.op("add", z, algebra.constant(-math.log(2)), out=z))
    terms = range(16 if x.dtype == "float64" else 7)
    tail = odd_polynomial(algebra, z, [2 / (2 * index + 1) for index in terms])
    return algebra.op("add", tail, algebra.op("max", x, algebra.constant(0)), out=tail)


def _beta(coefficient: float | None) -> float:
    return 1.0 if coefficient is None else coefficient


def _clipped(algebra: Algebra, x: View) -> View:
    x = algebra.op("min", x, algebra.constant(NORMAL_REACH))
    return algebra.op("max", x, algebra.constant(-NORMAL_REACH), out=x)


def _normal_distribution(algebra: Algebra, x: View) -> View:
    return algebra.sigmoid(odd_polynomial(algebra, x, NORMAL_LOGIT))


def odd_polynomial(algebra: Algebra, x: View, coefficients: Sequence[float]) -> View:
    square = algebra.op("mul", x, x)
    total = algebra.fill(algebra.scratch(x.shape), coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        algebra.op("mul", total, square, out=total)
        algebra.op("add", total, algebra.constant(coefficient), out=total)
    return algebra.op("mul", total, x, out=total)
