"""The pointwise nodes of a `Graph`, by cuDNN's names in lower case."""

from typing import Literal, get_args

_Activation = Literal[
    "relu", "tanh", "sigmoid", "elu", "gelu", "softplus", "swish", "gelu_approx_tanh"
]
_Gradient = Literal["relu_bwd", "tanh_bwd", "sigmoid_bwd", "elu_bwd", "gelu_bwd", "softplus_bwd"]
_Exact = Literal["abs", "ceil", "floor", "identity", "neg"]
_Smooth = Literal["cos", "erf", "exp", "log", "reciprocal", "rsqrt", "sin", "sqrt", "tan"]
_Unary = Literal[_Activation, _Exact, _Smooth]
_Arithmetic = Literal["add", "add_square", "div", "max", "min", "mul", "pow", "sub"]
_Binary = Literal[_Arithmetic, _Gradient, "swish_bwd", "gelu_approx_tanh_bwd"]
_Comparison = Literal["cmp_eq", "cmp_neq", "cmp_gt", "cmp_ge", "cmp_lt", "cmp_le"]
_Logic = Literal["logical_and", "logical_or"]
Mode = Literal[_Unary, _Binary, _Comparison, _Logic, "logical_not", "binary_select"]

# The kinds of the operands and of the result: n for a number, b for a bool.
POINTWISE: dict[str, tuple[str, str]] = {
    **dict.fromkeys(get_args(_Unary), ("n", "n")),
    **dict.fromkeys(get_args(_Binary), ("nn", "n")),
    **dict.fromkeys(get_args(_Comparison), ("nn", "b")),
    **dict.fromkeys(get_args(_Logic), ("bb", "b")),
    "logical_not": ("b", "b"),
    "binary_select": ("nnb", "n"),
}
SETTINGS = {
    "relu": ("lower_clip", "upper_clip", "lower_clip_slope"),
    "elu": ("alpha",),
    "softplus": ("beta",),
    "swish": ("beta",),
}
Settings = tuple[tuple[str, float], ...]


def in_backend(mode: str, settings: Settings) -> tuple[str, dict[str, float]]:
    """Its member of `enums.PointwiseMode`, with bools as the numbers 0 and 1, and attributes."""
    attributes = {f"{mode.removesuffix('_bwd')}_{name}": value for name, value in settings}
    mode = {"logical_and": "min", "logical_or": "max", "logical_not": "cmp_eq"}.get(mode, mode)
    return f"{mode}_fwd".upper() if mode in get_args(_Activation) else mode.upper(), attributes
