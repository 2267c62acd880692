"""A sink is a score with no value. It only adds to the softmax's divisor, so it can come last."""

from __future__ import annotations

from cudnn_ffi._descriptors.arithmetic import NumbersFirstDescriptor
from cudnn_ffi._ops.separate.activations import formula_step
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import TensorSpec
from cudnn_ffi._tensors.view import View

FAR = 1e25  # times a distance of up to 2**24, it hides a score and stays finite


def of_heads(program: Program, name: str) -> View:
    return program[name].unsqueeze(1, 2).unsqueeze(0)


def float_algebra(program: Program) -> Algebra:
    return Algebra(program, TensorSpec((1, 1, 1, 1), "float32"))


def bounded(algebra: Algebra, logsumexp: View) -> View:
    """For a query that sees nothing it may be anything: the fault "attention_absent_statistics"."""
    return algebra.op("max", logsumexp, algebra.constant(-FAR / 2), kind=NumbersFirstDescriptor)


def add_sinks(program: Program, y: View, logsumexp: View) -> None:
    """To results that were computed without them."""
    algebra, sinks = float_algebra(program), of_heads(program, "sinks")
    with program.temporaries():
        own = bounded(algebra, logsumexp)
        lead = algebra.op("add", own, sinks, beta=-1.0)
        rest = formula_step(algebra, "softplus", algebra.op("min", lead, lead, beta=-1.0))
        algebra.op("add", algebra.op("max", own, sinks), rest, out=logsumexp)
        wide = y if y.dtype == "float32" else program.copy(y, algebra.scratch(y.shape))
        algebra.op("mul", wide, algebra.sigmoid(lead), out=wide)
        if wide != y:
            program.copy(wide, y)


def sinks_gradient(program: Program, dy: View, y: View, logsumexp: View) -> None:
    algebra = float_algebra(program)
    with program.temporaries():
        dy, y = (program.copy(each, algebra.scratch(each.shape)) for each in (dy, y))
        overlap = algebra.scratch(logsumexp.shape)
        reduce_into(program, "sum", algebra.op("mul", dy, y, out=dy), overlap)
        lead = algebra.op("add", bounded(algebra, logsumexp), of_heads(program, "sinks"), -1.0)
        shares = algebra.exp(algebra.op("min", lead, algebra.constant(0)), -1.0)
        terms = algebra.op("mul", overlap, shares)
        reduce_into(program, "sum", terms, of_heads(program, "dsinks"))
