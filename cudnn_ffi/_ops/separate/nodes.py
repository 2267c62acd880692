"""Pointwise nodes of a graph, with other nodes standing in for those that cuDNN gets wrong."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._backend.faults import LONGEST_ROW
from cudnn_ffi._backend.surface import TILED_ROW, broadcasts
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._ops.pointwise.modes import in_backend
from cudnn_ffi._ops.separate.formulas import (
    DEFINITIONS,
    Formula,
    evaluate,
    gelu_tanh_backward,
    worked_out,
)
from cudnn_ffi._planning.moving import spread
from cudnn_ffi._planning.program import Program, unsupported
from cudnn_ffi._planning.staging import MOST_ROWS, packed
from cudnn_ffi._tensors.pieces import is_small, merged
from cudnn_ffi._tensors.spec import TensorSpec, memory_order
from cudnn_ffi._tensors.view import View

Mode = str | Callable[..., Formula]

_SHORTEST_ROW = 8


def _softplus(x: Formula, softplus_beta: float = 1.0) -> Formula:
    """max(z, 0) + log(1 + e) for e = exp(-|z|). For a small e, the logarithm's Pade form."""
    z = x * softplus_beta
    e = (z.apply("abs") * -1).apply("exp")
    small = (e * (e + 6)).apply("div", e * 4 + 6)
    tail = small.apply("binary_select", (e + 1).apply("log"), e.apply("cmp_lt", 0.03))
    return (z.apply("max", 0) + tail) * (1 / softplus_beta)


def _relu(
    x: Formula,
    relu_lower_clip: float = 0.0,
    relu_upper_clip: float = math.inf,
    relu_lower_clip_slope: float = 0.0,
) -> Formula:
    """By selections, which pass NaN on."""
    y = x
    if relu_upper_clip < math.inf:
        is_kept = x.apply("cmp_gt", relu_upper_clip).apply("cmp_eq", 0)
        y = x.apply("binary_select", relu_upper_clip, is_kept)
    below: Formula | float = relu_lower_clip
    if relu_lower_clip_slope:
        below = (x + -relu_lower_clip) * relu_lower_clip_slope + relu_lower_clip
    return y.apply("binary_select", below, x.apply("cmp_le", relu_lower_clip).apply("cmp_eq", 0))


def _reciprocal(x: Formula) -> Formula:
    ones = x.apply("max", 1).apply("min", 1)  # cuDNN broadcasts only the second operand
    return ones.apply("div", x)


_STAND_INS: dict[str, tuple[str, Any]] = {
    "RELU_FWD": ("relu_settings", _relu),
    "RECIPROCAL": ("no_reciprocal", _reciprocal),
    "SOFTPLUS_FWD": ("softplus_tail", _softplus),
    "GELU_APPROX_TANH_BWD": ("gelu_tanh_gradient", gelu_tanh_backward),
}


def add_pointwise(
    program: Program, graph: Description, mode: Mode, *inputs: Value, **settings: Any
) -> Value:
    """As `Description.pointwise`. `mode` may also be one of the `DEFINITIONS`, or a formula."""
    compute = partial(_node, program, graph)
    if callable(mode):
        computed: Value = worked_out(compute, mode, *inputs)
        return computed
    if mode in DEFINITIONS:
        defined: Value = evaluate(compute, mode, settings.get("coefficient"), *inputs)
        return defined
    fault, formula = _STAND_INS.get(mode, ("", None))
    if mode == "RELU_FWD":
        slope = settings.get("relu_lower_clip_slope", 0)
        is_steep = slope > 1 or (slope and "relu_upper_clip" in settings)
        fault = "relu_slope" if is_steep else fault * bool(settings)
    if not (fault and program.has_fault(fault)):
        return graph.pointwise(mode, *inputs, **settings)
    result: Value = worked_out(compute, formula, *inputs, **settings)
    return result


def _node(
    program: Program, graph: Description, mode: str, x: Value, *others: Value | float
) -> Value:
    values = (graph.scalar(o, x.spec.ndim) if isinstance(o, float) else o for o in others)
    return add_pointwise(program, graph, in_backend(mode, ())[0], x, *values)


def _row_for(size: int) -> int:
    row = math.gcd(size, TILED_ROW)
    return row if row >= _SHORTEST_ROW and size // row <= MOST_ROWS else LONGEST_ROW


def run_pointwise(program: Program, mode: Mode, *operands: View, **settings: Any) -> None:
    """One pointwise node on dense operands of one layout. The last is the result."""
    program.library.require("runtime_fusion")
    row = _row_for(operands[0].spec.size)
    rows, rest = divmod(operands[0].spec.size, row)
    for height, width, start in ((rows, row, 0), (1, rest, rows * row)):
        if size := height * width:
            *inputs, result = (
                o.view((1, height, width), (size, width, 1), start) for o in operands
            )
            if (
                size == 1
                and (callable(mode) or mode in (*_STAND_INS, *DEFINITIONS))
                and program.has_fault("lone_element")
            ):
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


def run_formula(
    program: Program,
    formula: Callable[..., Sequence[Formula]],
    inputs: Sequence[View],
    results: Sequence[View],
) -> None:
    """One engine. All have one rank. Any input that is only a second operand may broadcast."""
    program.library.require("runtime_fusion")
    program.avoid("broadcast_formula")
    order, graph = memory_order(results[0].spec), Description()
    groups = ([each.permute(order) for each in group] for group in (inputs, results))
    with program.temporaries(), packed(program, *groups) as operands:
        views = _as_matrices(merged(*operands))
        views = [_broadcastable(program, each, views[0].shape) for each in views]
        compute = partial(_node, program, graph)
        found = formula(*(Formula(compute, graph.tensor(each)) for each in views[: len(inputs)]))
        for each, result in zip(found, views[len(inputs) :], strict=True):
            graph.store(each.value, result)
        program.execute(graph)


def _as_matrices(views: list[View]) -> list[View]:
    row = views[0].with_rank(1).shape[-1]
    if row > LONGEST_ROW and (width := math.gcd(row, LONGEST_ROW)) >= _SHORTEST_ROW:
        cuts = {1: (1, 1), row: (row // width, width)}
        views = [each.reshape(*each.shape[:-1], *cuts[each.shape[-1]]) for each in views]
    batch, *matrix = views[0].with_rank(3).shape
    if len(matrix) > 2 or batch > MOST_ROWS or not is_small(*views):
        unsupported("the operands of a formula are no batch of matrices")
    return [each.with_rank(3).tidy() for each in views]


def _broadcastable(program: Program, operand: View, full: Shape) -> View:
    """Itself, or the smallest copy that an engine broadcasts well: "undocumented_fusion"."""
    shapes = broadcasts(full, narrow=True)
    fitting = (each for each in shapes if all(map(operator.ge, each, operand.shape)))
    return spread(program, operand, TensorSpec(min(sorted(fitting), key=math.prod), operand.dtype))
