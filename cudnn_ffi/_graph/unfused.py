"""A user's graph node by node, on float32 copies: by legacy calls where there are any."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cudnn_ffi._descriptors.geometry import Geometry, Shape
from cudnn_ffi._descriptors.pooling import PoolingDescriptor
from cudnn_ffi._graph.term import NORMS, POOLS, PRODUCTS, Term, as_bytes
from cudnn_ffi._ops.convolution.job import FORWARD, Job, convolve
from cudnn_ffi._ops.convolution.methods import in_plainest
from cudnn_ffi._ops.matmul.product import multiply
from cudnn_ffi._ops.separate import rows
from cudnn_ffi._ops.separate.activations import activate, activate_backward_from_input
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.epilogue import ACTIVATIONS
from cudnn_ffi._ops.separate.nodes import run_pointwise
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import MOST_ROWS, copy
from cudnn_ffi._tensors.spec import TensorSpec
from cudnn_ffi._tensors.view import View

_FORMULAS: dict[str, Callable[..., View]] = {
    "identity": lambda a, x: x,
    "neg": lambda a, x: a.scale(x, -1.0),
    "abs": lambda a, x: a.op("max", x, x, beta=-1.0),
    "sqrt": lambda a, x: a.op("sqrt", x),
    "add": lambda a, x, y: a.op("add", x, y),
    "sub": lambda a, x, y: a.op("add", x, y, beta=-1.0),
    "mul": lambda a, x, y: a.op("mul", x, y),
    "add_square": lambda a, x, y: a.op("add", x, a.op("mul", y, y)),
    **dict.fromkeys(("min", "logical_and"), lambda a, x, y: a.op("min", x, y)),
    **dict.fromkeys(("max", "logical_or"), lambda a, x, y: a.op("max", x, y)),
    "logical_not": lambda a, x: a.op("not", x),
    "cmp_gt": lambda a, x, y: a.exceeds(x, y),
    "cmp_lt": lambda a, x, y: a.exceeds(y, x),
    "cmp_ge": lambda a, x, y: a.reaches(x, y),
    "cmp_le": lambda a, x, y: a.reaches(y, x),
    "cmp_eq": lambda a, x, y: a.op("min", a.reaches(x, y), a.reaches(y, x)),
    "cmp_neq": lambda a, x, y: a.op("not", _FORMULAS["cmp_eq"](a, x, y)),
    "binary_select": lambda a, x, y, test: a.op(
        "add", a.where_positive(test, x), a.where_positive(a.op("not", test), y)
    ),
}


def has_legacy_form(term: Term) -> bool:
    is_activation = term.mode.removesuffix("_bwd") in ACTIVATIONS
    return term.kind != "pointwise" or term.mode in _FORMULAS or is_activation


def run_terms(program: Program, terms: Sequence[Term], results: Mapping[str, str]) -> None:
    """`results` has the name of the output that a term is stored in."""
    dtypes = {term.name: term.spec.dtype for term in terms}
    values: dict[Any, View] = {}
    for term in terms:
        if term.kind == "input":
            values[term.name] = _in_float32(program, as_bytes(program[term.name]))
            continue
        algebra = Algebra(program, TensorSpec(term.spec.shape, "float32"))
        inputs = [values[o] if isinstance(o, str) else algebra.constant(o) for o in term.operands]
        if term.kind in PRODUCTS:
            inputs = [_rounded(program, values[o], dtypes[str(o)]) for o in term.operands]
        value = _compute(algebra, term, inputs)
        if term.name in results:
            value = _in_float32(
                program, copy(program, value, as_bytes(program[results[term.name]]))
            )
        values[term.name] = value


def _in_float32(program: Program, array: View) -> View:
    if array.dtype == "float32":
        return program.dense(array)
    return copy(program, array, program.scratch(array.shape, "float32"))


def _rounded(program: Program, value: View, dtype: str) -> View:
    if dtype == "float32":
        return value
    return _in_float32(program, copy(program, value, program.scratch(value.shape, dtype)))


def _compute(algebra: Algebra, term: Term, inputs: list[View]) -> View:
    program, settings, x, shape = algebra.program, dict(term.settings), inputs[0], term.spec.shape
    if term.kind == "astype":
        return _rounded(program, x, term.spec.dtype)
    if term.kind == "pointwise":
        full = (each.with_rank(len(shape)).tidy() for each in inputs)
        inputs = [
            o if o.shape == shape else algebra.broadcast(o, algebra.scratch(shape)) for o in full
        ]
        if term.mode.startswith("relu") and settings:
            return _leaky_clipped_relu(algebra, inputs, **settings)
        if term.mode in _FORMULAS:
            return _FORMULAS[term.mode](algebra, *inputs)
    y = algebra.scratch(shape)
    if term.kind == "pointwise":
        _function(program, term, inputs, y)
    elif term.kind == "matmul":
        multiply(program, x, inputs[1], y, method=in_plainest)
    elif term.kind == "conv":
        convolve(program, Job(FORWARD, settings["geometry"], x, inputs[1], y), in_plainest)
    elif term.kind in POOLS:
        _pool(program, term.kind.removesuffix("_pool"), x, y, **settings)
    elif term.kind in NORMS:
        width = inputs[1].spec.size
        named = dict(zip(("y", "x", "scale", "bias"), (y, *inputs), strict=False))
        matrices = {name: o.reshape(o.spec.size // width, width) for name, o in named.items()}
        rows.normalise(program, matrices, settings["eps"], term.kind == "layer_norm")
    else:
        reduce_into(program, term.mode, x, y)
    return y


def _function(program: Program, term: Term, inputs: list[View], y: View) -> None:
    name, x = term.mode.removesuffix("_bwd"), inputs[-1]
    if not has_legacy_form(term):
        mode, attributes = term.pointwise()
        return run_pointwise(program, mode, *inputs, y, **attributes)
    coefficient = next((value for _, value in term.settings), None)
    if name == term.mode:
        return activate(program, name, x, y, coefficient)
    activate_backward_from_input(program, name, inputs[0], x, y, coefficient)


def _leaky_clipped_relu(
    algebra: Algebra,
    inputs: list[View],
    lower_clip: float = 0.0,
    upper_clip: float = math.inf,
    lower_clip_slope: float = 0.0,
) -> View:
    """Of x, or its gradient from dy and x."""
    *dy, x = inputs
    lower, upper = algebra.constant(lower_clip), algebra.constant(upper_clip)
    if dy:
        above = algebra.where_positive(algebra.op("add", x, lower, beta=-1.0), *dy)
        past = algebra.where_positive(algebra.op("add", x, upper, beta=-1.0), *dy)
        sloped = algebra.op("add", dy[0], above, lower_clip_slope, 1 - lower_clip_slope)
        return algebra.op("add", sloped, past, beta=-1.0)
    y = algebra.op("min", algebra.op("max", x, lower), upper)
    if lower_clip_slope:
        under = algebra.op("add", algebra.op("min", x, lower), lower, beta=-1.0)
        algebra.op("add", y, under, beta=lower_clip_slope, out=y)
    return y


def _pool(program: Program, mode: str, x: View, y: View, window: Shape, geometry: Geometry) -> None:
    """The legacy call has no uneven padding, so all of it is built into a copy."""
    padded = program.scratch((*x.shape[:2], *geometry.padded(x.shape)), x.dtype)
    program.fill(padded, -math.inf if mode == "max" else 0)
    program.copy(x, padded.window((0, 0, *geometry.pad_before), x.shape))
    descriptor = PoolingDescriptor(mode, window, stride=geometry.stride, library=program.library)
    planes = (o.reshape(math.prod(o.shape[:2]), 1, *o.shape[2:]) for o in (padded, y))
    for source, result in program.batches(*planes, most=MOST_ROWS):
        program.call("cudnnPoolingForward", descriptor, 1.0, source, 0.0, result)
