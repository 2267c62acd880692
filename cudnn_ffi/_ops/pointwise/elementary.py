"""Division, and the functions of one element that are no activations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._ops.pointwise.arithmetic import broadcast_result, check_operands
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.elementary import NARROW, Function, compute
from cudnn_ffi._ops.separate.formulas import Formula
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.problem import Link, Problem, Route, check_dtype
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import check_like
from cudnn_ffi._tensors.dtypes import FLOATS, GRAPH_FLOATS, Floats, compute_dtype
from cudnn_ffi._tensors.spec import TensorSpec, like


def _squared(x: Formula) -> Formula:
    return x * x


# Of dy and x
_GRADIENTS: dict[str, Function] = {
    "abs": lambda dy, x: dy.where_positive(x) - dy.where_positive(-x),
    "cos": lambda dy, x: -dy * x.apply("sin"),
    "erf": lambda dy, x: dy * (-x * x).apply("exp") * (2 / math.sqrt(math.pi)),
    "exp": lambda dy, x: dy * x.apply("exp"),
    "log": lambda dy, x: dy.apply("div", x),
    "reciprocal": lambda dy, x: -dy.apply("div", x).apply("div", x),
    "rsqrt": lambda dy, x: (dy * x.apply("rsqrt")).apply("div", x) * -0.5,
    "sin": lambda dy, x: dy * x.apply("cos"),
    "sqrt": lambda dy, x: dy * x.apply("rsqrt") * 0.5,
    "tan": lambda dy, x: dy * (_squared(x.apply("tan")) + 1),
}
_QUOTIENT_GRADIENTS: dict[str, tuple[Function, str]] = {
    "da": (lambda dy, b: dy.apply("div", b), "dy b"),
    "db": (lambda dy, a, b: -dy * a.apply("div", b).apply("div", b), "dy a b"),
}


class _Elementary(Problem):
    def routes(self) -> Sequence[Route]:
        has_engine = all(spec.dtype != "float64" for spec in self.inputs().values())
        graph = [Route("graph", partial(self._lower, "graph"))] * has_engine
        return [*graph, Route("legacy", partial(self._lower, "legacy"), fused=False, plain=True)]

    def noise(self, name: str, normal: Floats) -> Floats:
        """Away from the poles, whose results would dwarf the others."""
        return abs(normal) % 1 + 0.25 if name in ("x", "b") else normal

    def _lower(self, api: str, program: Program) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Unary(_Elementary, name="unary"):
    x: TensorSpec
    mode: str

    in_place = ("x",)

    @property
    def title(self) -> str:
        return _public(self.mode)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def links(self) -> list[Link]:
        return [Link("pointwise", ("x",), self.mode)]

    def _lower(self, api: str, program: Program) -> None:
        compute(program, api, lambda x: x.apply(self.mode), [program["x"]], program["y"])

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return UnaryBackward(like(outputs["y"]), self.x, self.mode)


@dataclass(frozen=True)
class UnaryBackward(_Elementary, name="unary_backward"):
    dy: TensorSpec
    x: TensorSpec
    mode: str

    in_place = ("dy",)

    @property
    def title(self) -> str:
        return f"{_public(self.mode)}_backward"

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x)}

    def _lower(self, api: str, program: Program) -> None:
        dy, dx = program["dy"], program["dx"]
        if self.mode in _GRADIENTS:
            compute(program, api, _GRADIENTS[self.mode], [dy, program["x"]], dx)
        elif self.mode == "neg":
            program.copy(dy, dx, -1.0)
        else:
            Algebra(program, dx.spec).fill(dx, 0)


@dataclass(frozen=True)
class Div(_Elementary, name="div"):
    a: TensorSpec
    b: TensorSpec

    in_place = ("a",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": broadcast_result(self.a, self.b)}

    def links(self) -> list[Link]:
        return [Link("pointwise", ("a", "b"), "div")]

    def _lower(self, api: str, program: Program) -> None:
        operands = program["a"], program["b"]
        compute(program, api, lambda a, b: a.apply("div", b), operands, program["y"])

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return DivBackward(like(outputs["y"]), self.a, self.b)


@dataclass(frozen=True)
class DivBackward(_Elementary, name="div_backward"):
    dy: TensorSpec
    a: TensorSpec
    b: TensorSpec

    def outputs(self) -> dict[str, TensorSpec]:
        return {"da": like(self.a), "db": like(self.b)}

    def _lower(self, api: str, program: Program) -> None:
        wide = like(self.dy, dtype=compute_dtype(self.dy.dtype))
        for name, (function, inputs) in _QUOTIENT_GRADIENTS.items():
            with program.temporaries():
                total = program[name].with_rank(wide.ndim)
                terms = total if total.shape == wide.shape else program.scratch_like(wide)
                compute(program, api, function, [program[n] for n in inputs.split()], terms)
                if terms != total:
                    reduce_into(program, "sum", terms, total)


@Operation
def div(a: TensorSpec, b: TensorSpec) -> Problem:
    """a / b with broadcasting."""
    check_operands(a, b)
    return Div(a, b)


@Operation.giving("da db")
def div_backward(dy: TensorSpec, a: TensorSpec, b: TensorSpec) -> Problem:
    """The gradients (da, db) of `div`."""
    check_operands(a, b)
    check_like(broadcast_result(a, b), dy=dy)
    return DivBackward(dy, a, b)


def _public(mode: str) -> str:
    return "absolute" if mode == "abs" else mode  # `import *` must not hide Python's own


def _operations(mode: str, summary: str) -> tuple[Operation, Operation]:
    name, dtypes = _public(mode), GRAPH_FLOATS if mode in NARROW else FLOATS

    def forward(x: TensorSpec) -> Problem:
        check_dtype("x", x, dtypes)
        return Unary(x, mode)

    def backward(dy: TensorSpec, x: TensorSpec) -> Problem:
        check_dtype("x", x, dtypes)
        check_like(x, dy=dy)
        return UnaryBackward(dy, x, mode)

    forward.__name__ = forward.__qualname__ = name
    backward.__name__ = backward.__qualname__ = f"{name}_backward"
    forward.__doc__ = f"{summary} of each element.{' It takes no float64.' * (mode in NARROW)}"
    backward.__doc__ = f"The gradient of `{name}`."
    return Operation(forward), Operation(backward)


absolute, absolute_backward = _operations("abs", "The magnitude")
ceil, ceil_backward = _operations("ceil", "The ceiling")
cos, cos_backward = _operations("cos", "The cosine")
erf, erf_backward = _operations("erf", "The error function")
exp, exp_backward = _operations("exp", "The exponential")
floor, floor_backward = _operations("floor", "The floor")
log, log_backward = _operations("log", "The natural logarithm")
neg, neg_backward = _operations("neg", "The negative")
reciprocal, reciprocal_backward = _operations("reciprocal", "The reciprocal")
rsqrt, rsqrt_backward = _operations("rsqrt", "The inverse square root")
sin, sin_backward = _operations("sin", "The sine")
sqrt, sqrt_backward = _operations("sqrt", "The square root")
tan, tan_backward = _operations("tan", "The tangent")
