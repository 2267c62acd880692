"""Pointwise nodes of a graph, with other nodes standing in for those that cuDNN gets wrong."""

from __future__ import annotations

import math
from typing import Any

from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._backend.faults import LONGEST_ROW
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.view import View


class _Formula:
    """A value of a graph, with operators."""

    def __init__(self, graph: Description, value: Value) -> None:
        self.graph, self.value = graph, value

    def apply(self, mode: str, *others: _Formula | float) -> _Formula:
        graph, rank = self.graph, self.value.spec.ndim
        values = (o.value if isinstance(o, _Formula) else graph.scalar(o, rank) for o in others)
        return _Formula(graph, graph.pointwise(mode, self.value, *values))

    def __add__(self, other: _Formula | float) -> _Formula:
        return self.apply("ADD", other)

    def __mul__(self, other: _Formula | float) -> _Formula:
        return self.apply("MUL", other)


def _softplus(x: _Formula, softplus_beta: float = 1.0) -> _Formula:
    """max(z, 0) + log(1 + e) for e = exp(-|z|). For a small e, the logarithm's Pade form."""
    z = x * softplus_beta
    e = (z.apply("ABS") * -1).apply("EXP")
    small = (e * (e + 6)).apply("DIV", e * 4 + 6)
    tail = small.apply("BINARY_SELECT", (e + 1).apply("LOG"), e.apply("CMP_LT", 0.03))
    return (z.apply("MAX", 0) + tail) * (1 / softplus_beta)


def _gelu_tanh_gradient(dy: _Formula, x: _Formula) -> _Formula:
    """Of x sigmoid(u), for u = 2 sqrt(2 / pi) (x + 0.044715 x**3)."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = x * x * (linear * 0.044715)
    gate = (x * (cubic + linear)).apply("SIGMOID_FWD")
    return dy * (gate * ((gate * -1 + 1) * x * (cubic * 3 + linear) + 1))


def _relu(
    x: _Formula,
    relu_lower_clip: float = 0.0,
    relu_upper_clip: float = math.inf,
    relu_lower_clip_slope: float = 0.0,
) -> _Formula:
    """By selections, which pass NaN on."""
    y = x
    if relu_upper_clip < math.inf:
        is_kept = x.apply("CMP_GT", relu_upper_clip).apply("CMP_EQ", 0)
        y = x.apply("BINARY_SELECT", relu_upper_clip, is_kept)
    below: _Formula | float = relu_lower_clip
    if relu_lower_clip_slope:
        below = (x + -relu_lower_clip) * relu_lower_clip_slope + relu_lower_clip
    return y.apply("BINARY_SELECT", below, x.apply("CMP_LE", relu_lower_clip).apply("CMP_EQ", 0))


def _reciprocal(x: _Formula) -> _Formula:
    ones = x.apply("MAX", 1).apply("MIN", 1)  # cuDNN broadcasts only the second operand
    return ones.apply("DIV", x)


_STAND_INS: dict[str, tuple[str, Any]] = {
    "RELU_FWD": ("relu_settings", _relu),
    "RECIPROCAL": ("no_reciprocal", _reciprocal),
    "SOFTPLUS_FWD": ("softplus_tail", _softplus),
    "GELU_APPROX_TANH_BWD": ("gelu_tanh_gradient", _gelu_tanh_gradient),
}


def add_pointwise(
    program: Program, graph: Description, mode: str, *inputs: Value, **settings: Any
) -> Value:
    """As `Description.pointwise`."""
    fault, formula = _STAND_INS.get(mode, ("", None))
    if mode == "RELU_FWD":
        slope = settings.get("relu_lower_clip_slope", 0)
        is_steep = slope > 1 or (slope and "relu_upper_clip" in settings)
        fault = "relu_slope" if is_steep else fault * bool(settings)
    if not (fault and program.has_fault(fault)):
        return graph.pointwise(mode, *inputs, **settings)
    result: _Formula = formula(*(_Formula(graph, value) for value in inputs), **settings)
    return result.value


def run_pointwise(program: Program, mode: str, *operands: View, **settings: Any) -> None:
    """One pointwise node on dense operands of one layout. The last is the result."""
    program.library.require("runtime_fusion")
    rows, rest = divmod(operands[0].spec.size, LONGEST_ROW)
    for height, width, start in ((rows, LONGEST_ROW, 0), (1, rest, rows * LONGEST_ROW)):
        if size := height * width:
            *inputs, result = (
                o.view((1, height, width), (size, width, 1), start) for o in operands
            )
            if size == 1 and mode in _STAND_INS and program.has_fault("lone_element"):
                *sources, longer = (program.scratch((1, 1, 8), o.dtype) for o in operands)
                for each, source in zip(inputs, sources, strict=True):
                    program.copy(each, source.window((0, 0, 0), each.shape))
                run_pointwise(program, mode, *sources, longer, **settings)
                program.copy(longer.window((0, 0, 0), result.shape), result)
                return
            graph = Description()
            values = map(graph.tensor, inputs)
            graph.store(add_pointwise(program, graph, mode, *values, **settings), result)
            program.execute(graph)
