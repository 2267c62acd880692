"""Activations that cuDNN has no kernel for, written once for graph nodes and for separate calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Apply = Callable[..., Any]
"""Computes a pointwise mode of the graph API, in lower case, on values and floats."""


class Formula:
    """A value, with operators."""

    def __init__(self, compute: Apply, value: Any) -> None:
        self._compute, self.value = compute, value

    def apply(self, mode: str, *others: Formula | float) -> Formula:
        values = (each.value if isinstance(each, Formula) else float(each) for each in others)
        return Formula(self._compute, self._compute(mode, self.value, *values))

    def __add__(self, other: Formula | float) -> Formula:
        return self.apply("add", other)

    def __mul__(self, other: Formula | float) -> Formula:
        return self.apply("mul", other)

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, other: Formula | float) -> Formula:
        return self + -other

    def where_positive(self, test: Formula) -> Formula:
        return self.apply("relu_bwd", test)

    def clipped(self, limit: float) -> Formula:
        return self.apply("max", -limit).apply("min", limit)


def worked_out(compute: Apply, function: Apply, *operands: Any, **settings: Any) -> Any:
    """The value of a function of formulas."""
    return function(*(Formula(compute, each) for each in operands), **settings).value


class Definition(NamedTuple):
    forward: Callable[[Formula, float], Formula]  # of x and the coefficient
    backward: Callable[[Formula, Formula, float], Formula]  # of dy, x and the coefficient
    coefficient: float | None = None  # its default, if it takes one


# A minimax fit: sigmoid(x * P(x**2)) is within 7e-8 of the normal distribution up to its reach.
NORMAL_LOGIT = (
    1.59576896,
    7.26679065e-2,
    -6.59783664e-5,
    -1.10532954e-4,
    7.9427332e-6,
    -2.67053696e-7,
    3.61276047e-9,
)
NORMAL_REACH = 6.0

GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = GELU_LINEAR * 0.044715
_SATURATED = 50.0  # past it a gate is flat, and a power of x might overflow


def _leaky_relu(x: Formula, slope: float) -> Formula:
    return x.apply("max" if slope <= 1 else "min", x * slope)


def _leaky_relu_backward(dy: Formula, x: Formula, slope: float) -> Formula:
    passed = dy.where_positive(x)
    return (passed * -1 + dy) * slope + passed


def _hardsigmoid(x: Formula, _: float = 0) -> Formula:
    return (x.clipped(3) + 3) * (1 / 6)


def _within_three(value: Formula, x: Formula) -> Formula:
    return value.where_positive(x + 3).where_positive(x * -1 + 3)


def _hardswish_backward(dy: Formula, x: Formula, _: float) -> Formula:
    return dy * (_hardsigmoid(x) + _within_three(x * (1 / 6), x))


def _mish_gate(x: Formula) -> Formula:
    return x.apply("softplus").apply("tanh")


def _mish_backward(dy: Formula, x: Formula, _: float) -> Formula:
    gate = _mish_gate(x := x.clipped(_SATURATED))
    return dy * ((gate * gate * -1 + 1) * x.apply("sigmoid") * x + gate)


def _gelu_tanh(x: Formula, _: float) -> Formula:
    """(1 + tanh(u)) / 2 is sigmoid(2 u)."""
    return x * (x * (x * x * GELU_CUBIC + GELU_LINEAR)).apply("sigmoid")


def gelu_tanh_backward(dy: Formula, x: Formula) -> Formula:
    cubic = x * x * GELU_CUBIC
    gate = (x * (cubic + GELU_LINEAR)).apply("sigmoid")
    return dy * (gate * ((gate * -1 + 1) * x * (cubic * 3 + GELU_LINEAR) + 1))


DEFINITIONS = {
    "leaky_relu": Definition(_leaky_relu, _leaky_relu_backward, 0.01),
    "softplus": Definition(
        lambda x, beta: (x * beta).apply("softplus") * (1 / beta),
        lambda dy, x, beta: dy * (x * beta).apply("sigmoid"),
        1.0,
    ),
    "hardsigmoid": Definition(_hardsigmoid, lambda dy, x, _: _within_three(dy * (1 / 6), x)),
    "hardswish": Definition(lambda x, _: x * _hardsigmoid(x), _hardswish_backward),
    "mish": Definition(lambda x, _: x * _mish_gate(x), _mish_backward),
    "gelu_tanh": Definition(
        _gelu_tanh, lambda dy, x, _: gelu_tanh_backward(dy, x.clipped(_SATURATED))
    ),
}


def evaluate(compute: Apply, mode: str, coefficient: float | None, *operands: Any) -> Any:
    """An activation of (x,), or its gradient from (dy, x)."""
    forward, backward, default = DEFINITIONS[mode]
    function: Apply = forward if len(operands) == 1 else backward
    given = default if coefficient is None else coefficient
    return worked_out(compute, lambda *formulas: function(*formulas, given), *operands)
