"""A leaky ReLU whose slopes are learned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.formulas import Formula
from cudnn_ffi._ops.separate.nodes import run_formula
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.problem import Problem, Route, check_dtype, compiled_when_large
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import check_like, packed
from cudnn_ffi._tensors.dtypes import HALVES, parameter_dtypes
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.view import View


def _along_channels(vector: View, rank: int) -> View:
    return (
        vector.unsqueeze(0).unsqueeze(2, rank - 2)
        if rank > 1
        else vector.view([1] * rank, [1] * rank)
    )


@dataclass(frozen=True)
class Prelu(Problem, name="prelu"):
    x: TensorSpec
    weight: TensorSpec

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def routes(self) -> list[Route]:
        return compiled_when_large(self.x, self._compiled, self.legacy)

    def _compiled(self, program: Program) -> None:
        def formula(x: Formula, weight: Formula) -> list[Formula]:
            return [x.apply("min", 0) * weight + x.apply("relu")]

        weight = _along_channels(program["weight"], self.x.ndim)
        run_formula(program, formula, [program["x"], weight], [program["y"]])

    def legacy(self, program: Program) -> None:
        with program.widened(_narrow(self.x, self.weight)):
            x, weight = program["x"], _along_channels(program["weight"], self.x.ndim)
            algebra = Algebra(program, x.spec)
            zero = algebra.constant(0)
            y = algebra.op("max", x, zero, out=program["y"])
            algebra.op("mul", algebra.op("min", x, zero), weight, out=y, accumulate=True)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return PreluBackward(like(outputs["y"]), self.x, self.weight)


@dataclass(frozen=True)
class PreluBackward(Problem, name="prelu_backward"):
    dy: TensorSpec
    x: TensorSpec
    weight: TensorSpec

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x), "dweight": like(self.weight)}

    def routes(self) -> list[Route]:
        return compiled_when_large(self.x, self._compiled, self.legacy)

    def _operands(self, program: Program) -> list[View]:
        vectors = (_along_channels(program[n], self.x.ndim) for n in ("weight", "dweight"))
        return [program["dy"], program["x"], *vectors]

    def _compiled(self, program: Program) -> None:
        def formula(dy: Formula, x: Formula, weight: Formula) -> list[Formula]:
            passed = dy.where_positive(x)
            leaked = dy.apply("sub", passed)
            return [leaked * weight + passed, leaked * x]

        *inputs, dweight = self._operands(program)
        terms = program.scratch_like(like(program["dx"].spec, dtype="float32"))
        run_formula(program, formula, inputs, [program["dx"], terms])
        with packed(program, [], [dweight], widen=HALVES) as (sums,):
            reduce_into(program, "sum", terms, sums)

    def legacy(self, program: Program) -> None:
        with program.widened():
            dy, x, weight, dweight = self._operands(program)
            algebra = Algebra(program, x.spec)
            passed = algebra.where_positive(x, dy)
            leaked = algebra.op("add", dy, passed, beta=-1.0)
            reduce_into(program, "sum", algebra.op("mul", leaked, x), dweight)
            algebra.op("add", passed, algebra.op("mul", leaked, weight), out=program["dx"])


def _narrow(x: TensorSpec, weight: TensorSpec) -> list[str]:
    return [x.dtype] * (x.dtype != weight.dtype)


def _check(x: TensorSpec, weight: TensorSpec) -> None:
    check_dtype("x", x)
    check_dtype("weight", weight, parameter_dtypes(x.dtype))
    if weight.shape not in ((1,), x.shape[1:2] or (1,)):
        raise ValueError(
            f"weight must have one slope, or one for each channel of x {x.shape}, "
            f"but has shape {weight.shape}"
        )


@Operation
def prelu(x: TensorSpec, weight: TensorSpec) -> Problem:
    """x where it is positive, else weight * x. `weight` is (1,), or (C,) for `x` (N, C, ...)."""
    _check(x, weight)
    return Prelu(x, weight)


@Operation.giving("dx dweight")
def prelu_backward(dy: TensorSpec, x: TensorSpec, weight: TensorSpec) -> Problem:
    """The gradients (dx, dweight) of `prelu`."""
    _check(x, weight)
    check_like(x, dy=dy)
    return PreluBackward(dy, x, weight)
