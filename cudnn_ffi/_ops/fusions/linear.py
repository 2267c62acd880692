"""Batched matrix products, optionally fused with a bias and an activation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.spec import TensorSpec, like
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.operation import Operation
from cudnn_ffi._ops.core.problem import Keywords, Problem, Route, check_dtype, check_spec
from cudnn_ffi._ops.core.program import Program
from cudnn_ffi._ops.epilogue import Epilogue, activation_name, run_pointwise
from cudnn_ffi._ops.fusions.product import multiply
from cudnn_ffi._ops.fusions.staging import GRAPH_FLOATS, transposed

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Method = Callable[[Program, Operand, Epilogue], None]


def _fused(program: Program, y: Operand, epilogue: Epilogue) -> None:
    multiply(program, program["a"], program["b"], y, epilogue)


def _separate(program: Program, y: Operand, epilogue: Epilogue) -> None:
    with program.dense_result(y) as dense:
        multiply(program, program["a"], program["b"], dense)
        epilogue.apply(program, dense.reshape(dense.spec.size // y.shape[-1], y.shape[-1], 1, 1))


def _routes(lower: Callable[[_Method, Program], None], has_epilogue: bool) -> list[Route]:
    routes = [Route("graph", partial(lower, _fused))]
    return routes + [Route("graph", partial(lower, _separate), fused=False)] * has_epilogue


@dataclass(frozen=True)
class Matmul(Problem):
    a: TensorSpec
    b: TensorSpec
    bias: TensorSpec | None
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": TensorSpec(product_shape(self.a, self.b), self.a.dtype)}

    def routes(self) -> Sequence[Route]:
        return _routes(self._lower, bool(self.bias or self.activation))

    def _lower(self, method: _Method, program: Program) -> None:
        method(program, program["y"], Epilogue(program.get("bias"), None, self.activation))

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return MatmulBackward(like(outputs["y"]), self.a, self.b, self.bias, self.activation)


@dataclass(frozen=True)
class MatmulBackward(Problem):
    dy: TensorSpec
    a: TensorSpec
    b: TensorSpec
    bias: TensorSpec | None
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        return {f"d{name}": like(spec) for name, spec in self.inputs().items() if name != "dy"}

    def routes(self) -> Sequence[Route]:
        return _routes(self._lower, bool(self.bias and self.activation))

    def _lower(self, method: _Method, program: Program) -> None:
        dy = self._before_activation(method, program) if self.activation else program["dy"]
        multiply(program, dy, transposed(program["b"]), program["da"])
        multiply(program, transposed(program["a"]), dy, program["db"])
        if self.bias:  # a bias is the weight of an input that is 1 everywhere
            ones = program.scratch(dy.shape[:-1], dy.dtype)
            program.fill(ones, 1)
            multiply(program, ones.unsqueeze(ones.spec.ndim - 1), dy, program["dbias"])

    def _before_activation(self, method: _Method, program: Program) -> Operand:
        """The fused forward pass does not keep the activation's input, so compute it again."""
        linear, gradient = (program.scratch(self.dy.shape, self.dy.dtype) for _ in range(2))
        method(program, linear, Epilogue(program.get("bias")))
        mode = f"{self.activation}_BWD".upper()
        run_pointwise(program, mode, program.dense(program["dy"]), linear, gradient)
        return gradient


def product_shape(a: TensorSpec, b: TensorSpec) -> Shape:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2] or not a.shape[-1]:
        raise ValueError(
            "a and b must have shapes (..., m, k) and (..., k, n) with k > 0, "
            f"not {a.shape} and {b.shape}"
        )
    try:
        return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    except ValueError:
        raise ValueError(f"the batches of a {a.shape} and b {b.shape} do not broadcast") from None


def _check(a: TensorSpec, b: TensorSpec, bias: TensorSpec | None) -> Shape:
    check_dtype("a", a, GRAPH_FLOATS)
    check_dtype("b", b, [a.dtype])
    shape = product_shape(a, b)
    check_spec("bias", bias, shape[-1:], a.dtype)
    return shape


@Operation
def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """activation(a @ b + bias), for `a` (..., m, k), `b` (..., k, n) and `bias` (n,).

    The leading axes broadcast as in NumPy. A transposed view is used without a copy.
    """
    _check(a, b, bias)
    return Matmul(a, b, bias, activation_name(activation))


@Operation
def matmul_backward(
    dy: Array,
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradients (da, db) of `matmul`, then dbias if there is a `bias`.

    With an `activation`, the product is computed once more.
    """
    check_spec("dy", dy, _check(a, b, bias), a.dtype)
    return MatmulBackward(dy, a, b, bias, activation_name(activation))
