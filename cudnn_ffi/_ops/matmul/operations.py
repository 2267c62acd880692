"""Batched matrix products, optionally fused with a bias and an activation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._ops.convolution.job import Method
from cudnn_ffi._ops.convolution.methods import in_plainest
from cudnn_ffi._ops.matmul.product import multiply
from cudnn_ffi._ops.separate.activations import activate_backward_from_input
from cudnn_ffi._ops.separate.epilogue import (
    ActivationName,
    Epilogue,
    activation_name,
    epilogue_links,
)
from cudnn_ffi._ops.separate.nodes import run_pointwise
from cudnn_ffi._planning.problem import Link, Problem, Route, check_dtype, check_spec, plain_route
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import GRAPH_FLOATS, Floats
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.view import View


class _Product(Problem):
    a: TensorSpec
    bias: TensorSpec | None
    activation: str | None

    def noise(self, name: str, normal: Floats) -> Floats:
        return normal / math.sqrt(self.a.shape[-1]) if name == "b" else normal

    def _routes(self, has_epilogue: bool) -> list[Route]:
        routes = [Route("graph", partial(self._lower, True, None))]
        routes += [Route("graph", partial(self._lower, False, None), fused=False)] * has_epilogue
        return [*routes, plain_route(partial(self._lower, False, in_plainest), not has_epilogue)]

    def _lower(self, fused: bool, method: Method | None, program: Program) -> None:
        raise NotImplementedError


def _linear(
    fused: bool, method: Method | None, program: Program, y: View, epilogue: Epilogue
) -> None:
    if fused:
        return multiply(program, program["a"], program["b"], y, epilogue)
    with program.dense_result(y) as dense:
        multiply(program, program["a"], program["b"], dense, method=method)
        epilogue.apply(program, dense.reshape(dense.spec.size // y.shape[-1], y.shape[-1], 1, 1))


@dataclass(frozen=True)
class Matmul(_Product, name="matmul"):
    a: TensorSpec
    b: TensorSpec
    bias: TensorSpec | None
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": TensorSpec(product_shape(self.a, self.b), self.a.dtype)}

    def routes(self) -> Sequence[Route]:
        return self._routes(bool(self.bias or self.activation))

    def links(self) -> list[Link]:
        return [
            Link("matmul", ("a", "b")),
            *epilogue_links(["bias"] * bool(self.bias), self.activation),
        ]

    def _lower(self, fused: bool, method: Method | None, program: Program) -> None:
        epilogue = Epilogue(program.get("bias"), None, self.activation)
        _linear(fused, method, program, program["y"], epilogue)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return MatmulBackward(like(outputs["y"]), self.a, self.b, self.bias, self.activation)


@dataclass(frozen=True)
class MatmulBackward(_Product, name="matmul_backward"):
    dy: TensorSpec
    a: TensorSpec
    b: TensorSpec
    bias: TensorSpec | None
    activation: str | None

    def noise(self, name: str, normal: Floats) -> Floats:
        """Behind a ReLU they are small integers, whose sums no rounding can take past its kink."""
        return np.sign(normal) if self.activation == "relu" else super().noise(name, normal)

    def outputs(self) -> dict[str, TensorSpec]:
        return {f"d{name}": like(spec) for name, spec in self.inputs().items() if name != "dy"}

    def routes(self) -> Sequence[Route]:
        return self._routes(bool(self.bias and self.activation))

    def _lower(self, fused: bool, method: Method | None, program: Program) -> None:
        dy, times = program["dy"], partial(multiply, program, method=method)
        if self.activation:  # the fused forward pass does not keep its input, so compute it again
            linear = program.scratch(dy.shape, dy.dtype)
            _linear(fused, method, program, linear, Epilogue(program.get("bias")))
            dy = _before_activation(program, self.activation, program.dense(dy), linear, not method)
        times(dy, program["b"].transposed(), program["da"])
        times(program["a"].transposed(), dy, program["db"])
        if self.bias:  # a bias is the weight of an input that is 1 everywhere
            ones = program.scratch(dy.shape[:-1], dy.dtype)
            program.fill(ones, 1)
            times(ones.unsqueeze(ones.spec.ndim - 1), dy, program["dbias"])


def _before_activation(
    program: Program, activation: str, dy: View, x: View, in_graph: bool
) -> View:
    dx = program.scratch(dy.shape, dy.dtype)
    if in_graph:
        run_pointwise(program, f"{activation}_BWD".upper(), dy, x, dx)
    else:
        activate_backward_from_input(program, activation, dy, x, dx)
    return dx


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
    a: TensorSpec,
    b: TensorSpec,
    bias: TensorSpec | None = None,
    *,
    activation: ActivationName | None = None,
) -> Problem:
    """activation(a @ b + bias), for `a` (..., m, k), `b` (..., k, n) and `bias` (n,).

    The leading axes broadcast as in NumPy. A transposed view is used without a copy.
    """
    _check(a, b, bias)
    return Matmul(a, b, bias, activation_name(activation))


@Operation.giving("da db", bias="dbias")
def matmul_backward(
    dy: TensorSpec,
    a: TensorSpec,
    b: TensorSpec,
    bias: TensorSpec | None = None,
    *,
    activation: ActivationName | None = None,
) -> Problem:
    """The gradients (da, db) of `matmul`, then dbias if there is a `bias`.

    With an `activation`, the product is computed once more.
    """
    check_spec("dy", dy, _check(a, b, bias), a.dtype)
    return MatmulBackward(dy, a, b, bias, activation_name(activation))
