"""Element-wise arithmetic with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cudnn_ffi._arguments import choice, flag, real
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._descriptors.arithmetic import BINARY_OPS, UNARY_OPS
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.options import Keywords
from cudnn_ffi._planning.problem import Problem, Route, check_dtype, check_spec
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import TensorSpec, like

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class OpTensor(Problem):
    a: TensorSpec
    b: TensorSpec | None
    op: str
    alpha: float
    beta: float
    accumulate: bool

    in_place = ("a",)

    def outputs(self) -> dict[str, TensorSpec]:
        specs = self.inputs().values()
        shape = np.broadcast_shapes(*(spec.shape for spec in specs))
        model = max(specs, key=lambda spec: (spec.ndim, spec.size))
        return {"y": like(model, shape)}

    def accumulates(self) -> bool:
        return self.accumulate

    def legacy(self, program: Program) -> None:
        algebra = Algebra(program, program["y"].spec)
        a, b, y = algebra["a"], algebra["b"] if self.b else None, algebra["y"]
        algebra.op(self.op, a, b, self.alpha, self.beta, out=y, accumulate=self.accumulate)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return OpTensorBackward(like(outputs["y"]), self.a, self.b, self.op, self.alpha, self.beta)


@dataclass(frozen=True)
class OpTensorBackward(Problem):
    dy: TensorSpec
    a: TensorSpec
    b: TensorSpec | None
    op: str
    alpha: float
    beta: float

    def outputs(self) -> dict[str, TensorSpec]:
        return {"da": like(self.a)} | ({"db": like(self.b)} if self.b else {})

    def routes(self) -> Sequence[Route]:
        return [Route("legacy", self._binary if self.b else self._unary, fused=False, plain=True)]

    def _unary(self, program: Program) -> None:
        algebra = Algebra(program, self.dy)
        dy, factor = algebra["dy"], -self.alpha
        if self.op == "sqrt":
            square = algebra.scale(algebra["a"], self.alpha, algebra.scratch(dy.shape))
            dy, factor = algebra.over_root(dy, square), self.alpha / 2
        algebra.scale(dy, factor, algebra["da"])

    def _binary(self, program: Program) -> None:
        algebra = Algebra(program, self.dy)
        dy, a, b = algebra["dy"], algebra["a"], algebra["b"]
        for_a = for_b = dy
        if self.op == "mul":
            for_a = algebra.op("mul", dy, b, beta=self.beta)
            for_b = algebra.op("mul", dy, a, beta=self.alpha)
        elif self.op != "add":  # the winner takes dy, and a tie shares it
            lead = algebra.times_sign(dy, algebra.op("add", a, b, self.alpha, -self.beta))
            half = 0.5 if self.op == "max" else -0.5
            for_a, for_b = (algebra.op("add", dy, lead, 0.5, sign) for sign in (half, -half))
        reduce_into(program, "sum", for_a, algebra["da"], factor=self.alpha)
        reduce_into(program, "sum", for_b, algebra["db"], factor=self.beta)


@dataclass(frozen=True)
class Scale(Problem):
    x: TensorSpec
    factor: float

    in_place = ("x",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def legacy(self, program: Program) -> None:
        Algebra(program, self.x).scale(program["x"], self.factor, program["y"])

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return Scale(like(outputs["y"]), self.factor)


@dataclass(frozen=True)
class Fill(Problem):
    x: TensorSpec
    value: float

    def outputs(self) -> dict[str, TensorSpec]:
        return {}

    def updates(self) -> tuple[str, ...]:
        return ("x",)

    def legacy(self, program: Program) -> None:
        Algebra(program, self.x).fill(program["x"], self.value)


def _checked(
    a: TensorSpec, b: TensorSpec | None, op: str, alpha: float, beta: float, accumulate: bool
) -> OpTensor:
    check_dtype("a", a)
    op = choice("op", op, BINARY_OPS + UNARY_OPS)
    if (b is None) != (op in UNARY_OPS):
        raise ValueError(f"op {op!r} {'takes no' if b else 'needs'} b")
    if b:
        check_dtype("b", b, [a.dtype])
        if any(1 != m != n != 1 for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
            raise ValueError(f"a of shape {a.shape} and b of shape {b.shape} do not broadcast")
    factors = real("alpha", alpha), real("beta", beta)
    return OpTensor(a, b, op, *factors, flag("accumulate", accumulate))


@Operation
def op_tensor(
    a: Array,
    b: Array | None = None,
    *,
    op: str,
    alpha: float = 1.0,
    beta: float = 1.0,
    accumulate: bool = False,
    **keywords: Unpack[Keywords],
) -> Problem:
    """op(alpha * a, beta * b) with broadcasting, added to `out` if `accumulate`.

    `op` is "add", "mul", "min" or "max"; or, with no `b`, "sqrt" or "not", which is 1 - alpha * a.
    """
    return _checked(a, b, op, alpha, beta, accumulate)


@Operation
def op_tensor_backward(
    dy: Array,
    a: Array,
    b: Array | None = None,
    *,
    op: str,
    alpha: float = 1.0,
    beta: float = 1.0,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradients (da, db) of `op_tensor` or `add`, or da alone if there is no `b`."""
    forward = _checked(a, b, op, alpha, beta, False)
    check_spec("dy", dy, forward.outputs()["y"].shape, a.dtype)
    return OpTensorBackward(dy, a, b, forward.op, forward.alpha, forward.beta)


@Operation
def add(
    a: Array, b: Array, *, alpha: float = 1.0, beta: float = 1.0, **keywords: Unpack[Keywords]
) -> Problem:
    """alpha * a + beta * b with broadcasting. `out=a` updates `a` in place."""
    return _checked(a, b, "add", alpha, beta, False)


@Operation
def scale(x: Array, factor: float, **keywords: Unpack[Keywords]) -> Problem:
    """factor * x. `out=x` scales in place."""
    check_dtype("x", x)
    return Scale(x, real("factor", factor))


@Operation
def fill(x: Array, value: float, **keywords: Unpack[Keywords]) -> Problem:
    """Set every element of `x` to `value`, and return `x`."""
    check_dtype("x", x)
    return Fill(x, real("value", value))
