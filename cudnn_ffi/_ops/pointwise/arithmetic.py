"""Element-wise arithmetic with NumPy's broadcasting."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from cudnn_ffi._arguments import choice, flag
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._descriptors.arithmetic import UNARY_OPS
from cudnn_ffi._ops.separate.algebra import Algebra, Number, blend
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.problem import Link, Problem, Pullback, Route, check_dtype, check_spec
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Real, Scalar, on_gpu

Op = Literal["add", "mul", "min", "max", "sqrt", "not"]


def check_operands(a: TensorSpec, b: TensorSpec) -> None:
    check_dtype("a", a)
    check_dtype("b", b, [a.dtype])
    if any(1 != m != n != 1 for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        raise ValueError(f"a of shape {a.shape} and b of shape {b.shape} do not broadcast")


def broadcast_result(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    model = max(a, b, key=lambda spec: (spec.ndim, spec.size))
    return like(model, np.broadcast_shapes(a.shape, b.shape))


@contextlib.contextmanager
def _arithmetic(
    program: Program, model: str, alpha: Scalar, beta: Scalar
) -> Iterator[tuple[Algebra, Number, Number]]:
    """A factor on the GPU has the type of the data, so 16-bit data is widened for it."""
    with program.widened(HALVES if on_gpu(alpha, beta) else ()):
        algebra = Algebra(program, program[model].spec)
        yield algebra, algebra.number("alpha", alpha), algebra.number("beta", beta)


@dataclass(frozen=True)
class OpTensor(Problem, name="op_tensor"):
    a: TensorSpec
    b: TensorSpec | None
    op: str
    alpha: Scalar
    beta: Scalar
    accumulate: bool

    in_place = ("a",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": broadcast_result(self.a, self.b or self.a)}

    def accumulates(self) -> bool:
        return self.accumulate

    def legacy(self, program: Program) -> None:
        with _arithmetic(program, "y", self.alpha, self.beta) as (algebra, alpha, beta):
            a, b, y = algebra["a"], algebra["b"] if self.b else None, algebra["y"]
            algebra.op(self.op, a, b, alpha, beta, out=y, accumulate=self.accumulate)

    def links(self) -> list[Link]:
        links, operands = list[Link](), list[str | int]()
        for name, factor in (("a", "alpha"), ("b", "beta"))[: 1 + bool(self.b)]:
            is_one = self.is_one(factor)
            operands.append(name if is_one else len(links))
            links += [Link("pointwise", (name, factor), "mul")] * (not is_one)
        is_not = self.op == "not"
        return [*links, Link("pointwise", [1.0] * is_not + operands, "sub" if is_not else self.op)]

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return OpTensorBackward(like(outputs["y"]), self.a, self.b, self.op, self.alpha, self.beta)

    def gradients(self, at: Pullback, wanted: Sequence[str]) -> dict[str, Any]:
        """That of a plain sum is handed on as it is."""
        if self.op not in ("add", "mul") or not {*wanted} <= {"a", "b"}:
            return super().gradients(at, wanted)
        found = {}
        for name in wanted:
            own, other = ("alpha", "b") if name == "a" else ("beta", "a")
            is_sum = self.op == "add"
            found[name] = at["dy"] if is_sum else op_tensor(at["dy"], at[other], op="mul")
            for factor in (own,) if is_sum else ("alpha", "beta"):
                found[name] = found[name] if self.is_one(factor) else scale(found[name], at[factor])
        return found

    def is_one(self, factor: str) -> bool:
        return getattr(getattr(self, factor), "value", None) == 1


@dataclass(frozen=True)
class OpTensorBackward(Problem, name="op_tensor_backward"):
    dy: TensorSpec
    a: TensorSpec
    b: TensorSpec | None
    op: str
    alpha: Scalar
    beta: Scalar

    def outputs(self) -> dict[str, TensorSpec]:
        return {"da": like(self.a)} | ({"db": like(self.b)} if self.b else {})

    def routes(self) -> Sequence[Route]:
        return [Route("legacy", self.legacy, fused=False, plain=True)]

    def legacy(self, program: Program) -> None:
        with _arithmetic(program, "dy", self.alpha, self.beta) as factors:
            (self._binary if self.b else self._unary)(*factors)

    def _unary(self, algebra: Algebra, alpha: Number, beta: Number) -> None:
        dy = algebra["dy"]
        if self.op == "sqrt":
            dy = algebra.over_root(
                dy, algebra.scale(algebra["a"], alpha, algebra.scratch(dy.shape))
            )
        algebra.scale(dy, algebra.times(alpha, 0.5 if self.op == "sqrt" else -1), algebra["da"])

    def _binary(self, algebra: Algebra, alpha: Number, beta: Number) -> None:
        dy, a, b = algebra["dy"], algebra["a"], algebra["b"]
        for_a = for_b = dy
        if self.op == "mul":
            for_a = algebra.op("mul", dy, b, beta=beta)
            for_b = algebra.op("mul", dy, a, beta=alpha)
        elif self.op != "add":  # the winner takes dy, and a tie shares it
            lead = algebra.times_sign(dy, algebra.op("add", a, b, alpha, algebra.times(beta, -1)))
            half = 0.5 if self.op == "max" else -0.5
            for_a, for_b = (algebra.op("add", dy, lead, 0.5, sign) for sign in (half, -half))
        for name, terms, number in (("da", for_a, alpha), ("db", for_b, beta)):
            terms, factor = algebra.applied(terms, number)
            reduce_into(algebra.program, "sum", terms, algebra[name], factor=factor)


@dataclass(frozen=True)
class Scale(Problem, name="scale"):
    x: TensorSpec
    factor: Scalar

    in_place = ("x",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def legacy(self, program: Program) -> None:
        blend(program, program["x"], program["y"], {"factor": self.factor})

    def links(self) -> list[Link]:
        return [Link("pointwise", ("x", "factor"), "mul")]

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return Scale(like(outputs["y"]), self.factor)

    def gradients(self, at: Pullback, wanted: Sequence[str]) -> dict[str, Any]:
        found = {"x": scale(at["dy"], at["factor"])}
        return found | {n: op_tensor(at["dy"], at["x"], op="mul") for n in wanted if n != "x"}


@dataclass(frozen=True)
class Fill(Problem, name="fill"):
    x: TensorSpec
    value: Scalar

    def outputs(self) -> dict[str, TensorSpec]:
        return {}

    def updates(self) -> tuple[str, ...]:
        return ("x",)

    def legacy(self, program: Program) -> None:
        algebra = Algebra(program, self.x)
        algebra.fill(program["x"], algebra.number("value", self.value))


def _checked(
    a: TensorSpec, b: TensorSpec | None, op: str, alpha: Scalar, beta: Scalar, accumulate: bool
) -> OpTensor:
    op = choice("op", op, get_args(Op))
    if (b is None) != (op in UNARY_OPS):
        raise ValueError(f"op {op!r} {'takes no' if b else 'needs'} b")
    check_operands(a, b or a)
    return OpTensor(a, b, op, alpha, beta, flag("accumulate", accumulate))


@Operation
def op_tensor(
    a: TensorSpec,
    b: TensorSpec | None = None,
    *,
    op: Op,
    alpha: Real = 1.0,
    beta: Real = 1.0,
    accumulate: bool = False,
) -> Problem:
    """op(alpha * a, beta * b) with broadcasting, added to `out` if `accumulate`.

    `op` is "add", "mul", "min" or "max"; or, with no `b`, "sqrt" or "not", which is 1 - alpha * a.
    """
    return _checked(a, b, op, alpha, beta, accumulate)


@Operation.giving("da", b="db")
def op_tensor_backward(
    dy: TensorSpec,
    a: TensorSpec,
    b: TensorSpec | None = None,
    *,
    op: Op,
    alpha: Real = 1.0,
    beta: Real = 1.0,
) -> Problem:
    """The gradients (da, db) of `op_tensor` or `add`, or da alone if there is no `b`."""
    forward = _checked(a, b, op, alpha, beta, False)
    check_spec("dy", dy, forward.outputs()["y"].shape, a.dtype)
    return OpTensorBackward(dy, a, b, forward.op, forward.alpha, forward.beta)


@Operation
def add(a: TensorSpec, b: TensorSpec, *, alpha: Real = 1.0, beta: Real = 1.0) -> Problem:
    """alpha * a + beta * b with broadcasting. `out=a` updates `a` in place."""
    return _checked(a, b, "add", alpha, beta, False)


@Operation
def scale(x: TensorSpec, factor: Real) -> Problem:
    """factor * x. `out=x` scales in place."""
    check_dtype("x", x)
    return Scale(x, factor)


@Operation
def fill(x: TensorSpec, value: Real) -> Problem:
    """Set every element of `x` to `value`, and return `x`."""
    check_dtype("x", x)
    return Fill(x, value)
