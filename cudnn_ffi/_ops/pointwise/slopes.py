"""The gradients of a graph's pointwise nodes, as more such nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cudnn_ffi._ops.pointwise import modes
from cudnn_ffi._ops.separate.formulas import GELU_CUBIC, GELU_LINEAR
from cudnn_ffi._planning.problem import Pullback

_Node = Callable[..., Any]  # adds a pointwise node, given its mode and operands
_Rule = Callable[..., Any]  # of a `_Node`, dy and the operands


def _unless(f: _Node, condition: Any, value: Any) -> Any:
    return f("binary_select", 0.0, value, condition)


def _if_larger(f: _Node, dy: Any, a: Any, b: Any) -> Any:
    """A tie shares it."""
    return f("binary_select", dy * 0.5, _unless(f, a < b, dy), a == b)


# One rule for each operand. The steps of `ceil` and `floor` have none.
_ONE_STEP: dict[str, Sequence[_Rule]] = {
    "identity": [lambda f, dy, x: dy],
    "neg": [lambda f, dy, x: -dy],
    "add": [lambda f, dy, a, b: dy, lambda f, dy, a, b: dy],
    "sub": [lambda f, dy, a, b: dy, lambda f, dy, a, b: -dy],
    "mul": [lambda f, dy, a, b: dy * b, lambda f, dy, a, b: dy * a],
    "binary_select": [
        lambda f, dy, a, b, test: f("binary_select", dy, 0.0, test),
        lambda f, dy, a, b, test: _unless(f, test, dy),
    ],
}
_IN_FLOAT32: dict[str, Sequence[_Rule]] = {
    "abs": [lambda f, dy, x: f("relu_bwd", dy, x) - f("relu_bwd", dy, -x)],
    "add_square": [lambda f, dy, a, b: dy, lambda f, dy, a, b: dy * b * 2],
    "cos": [lambda f, dy, x: -dy * f("sin", x)],
    "div": [lambda f, dy, a, b: dy / b, lambda f, dy, a, b: -dy * (a / b) / b],
    "erf": [lambda f, dy, x: dy * f("exp", -x * x) * (2 / math.sqrt(math.pi))],
    "exp": [lambda f, dy, x: dy * f("exp", x)],
    "log": [lambda f, dy, x: dy / x],
    "max": [_if_larger, lambda f, dy, a, b: _if_larger(f, dy, b, a)],
    "min": [lambda f, dy, a, b: _if_larger(f, dy, b, a), _if_larger],
    "pow": [
        lambda f, dy, a, b: _unless(f, b == 0, dy * b * a ** (b - 1)),
        lambda f, dy, a, b: _unless(f, (a == 0) & (b >= 0), dy * a**b * f("log", a)),
    ],
    "reciprocal": [lambda f, dy, x: -dy / x / x],
    "rsqrt": [lambda f, dy, x: dy * f("rsqrt", x) / x * -0.5],
    "sin": [lambda f, dy, x: dy * f("cos", x)],
    "sqrt": [lambda f, dy, x: dy * f("rsqrt", x) * 0.5],
    "tan": [lambda f, dy, x: dy * (f("tan", x) * f("tan", x) + 1)],
}


def _of_gate(f: _Node, x: Any, u: Any, slope: Any, bend: Any) -> Any:
    """The second derivative of x * sigmoid(u), given u with its first two derivatives."""
    gate = f("sigmoid", u)
    return gate * (1 - gate) * (x * ((1 - 2 * gate) * slope * slope + bend) + 2 * slope)


def _of_gelu_tanh(f: _Node, x: Any) -> Any:
    cubic = x * x * GELU_CUBIC
    return _of_gate(f, x, x * (cubic + GELU_LINEAR), cubic * 3 + GELU_LINEAR, x * (6 * GELU_CUBIC))


# Of x and the settings. A ReLU has none.
_SECOND_DERIVATIVES: dict[str, Any] = {
    "elu": lambda f, x, alpha=1.0: _unless(f, x > 0, f("exp", x) * alpha),
    "gelu": lambda f, x: f("exp", x * x * -0.5) * (2 - x * x) * (2 * math.pi) ** -0.5,
    "gelu_approx_tanh": _of_gelu_tanh,
    "sigmoid": lambda f, x: f("sigmoid_bwd", 1 - 2 * f("sigmoid", x), x),
    "softplus": lambda f, x, beta=1.0: f("sigmoid", x * beta) * f("sigmoid", x * -beta) * beta,
    "swish": lambda f, x, beta=1.0: _of_gate(f, x, x * beta, beta, 0.0),
    "tanh": lambda f, x: f("tanh_bwd", f("tanh", x) * -2, x),
}


def gradient_of(
    at: Pullback, mode: str, index: int, operands: Sequence[Any], settings: Mapping[str, float]
) -> Any:
    """That of one operand, or None if it is 0."""
    f, dy, activation = at.pointwise, at["dy"], mode.removesuffix("_bwd")
    if mode in _ONE_STEP:
        return _ONE_STEP[mode][index](f, dy, *operands)
    if f"{activation}_bwd" in modes.POINTWISE and index == 0:
        return f(f"{activation}_bwd", dy, operands[-1], **settings)
    # A step of these could overflow 16 bits though the gradient does not.
    dy, *wide = (o if o.dtype == "float32" else o.astype("float32") for o in (dy, *operands))
    if mode in _IN_FLOAT32:
        return _IN_FLOAT32[mode][index](f, dy, *wide)
    if activation in _SECOND_DERIVATIVES:
        return dy * wide[0] * _SECOND_DERIVATIVES[activation](f, wide[1], **settings)
    return None
