"""The pointwise operations and reductions of a `Graph`, by cuDNN's names in lower case."""

from __future__ import annotations

_ACTIVATIONS = ["relu", "tanh", "sigmoid", "elu", "gelu", "softplus", "swish", "gelu_approx_tanh"]
_UNARY = [
    "abs",
    "ceil",
    "cos",
    "erf",
    "exp",
    "floor",
    "identity",
    "log",
    "neg",
    "reciprocal",
    "rsqrt",
    "sin",
    "sqrt",
    "tan",
]
_BINARY = ["add", "add_square", "div", "max", "min", "mul", "pow", "sub"]
_COMPARISONS = ["cmp_eq", "cmp_neq", "cmp_gt", "cmp_ge", "cmp_lt", "cmp_le"]

# The kinds of the operands and of the result: n for a number, b for a bool.
POINTWISE = {
    **dict.fromkeys([*_ACTIVATIONS, *_UNARY], ("n", "n")),
    **dict.fromkeys([*_BINARY, *(f"{name}_bwd" for name in _ACTIVATIONS)], ("nn", "n")),
    **dict.fromkeys(_COMPARISONS, ("nn", "b")),
    **dict.fromkeys(["logical_and", "logical_or"], ("bb", "b")),
    "logical_not": ("b", "b"),
    "binary_select": ("nnb", "n"),
}
SETTINGS = {
    "relu": ("lower_clip", "upper_clip", "lower_clip_slope"),
    "elu": ("alpha",),
    "softplus": ("beta",),
    "swish": ("beta",),
}
REDUCTIONS = ("sum", "min", "max", "absmax")  # no graph engine has the others


def member_name(mode: str) -> str:
    """The member of `enums.PointwiseMode` that computes it, with bools as the numbers 0 and 1."""
    mode = {"logical_and": "min", "logical_or": "max", "logical_not": "cmp_eq"}.get(mode, mode)
    return f"{mode}_fwd".upper() if mode in _ACTIVATIONS else mode.upper()
