"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from cudnn_ffi._arguments import choice, real
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._ops.separate.activations import activate, activate_backward
from cudnn_ffi._ops.separate.epilogue import ActivationName, check_activation, usual_name
from cudnn_ffi._ops.separate.formulas import DEFINITIONS, evaluate
from cudnn_ffi._ops.separate.nodes import run_pointwise
from cudnn_ffi._planning.problem import Link, Problem, Pullback, Route, check_dtype
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import check_like, staged
from cudnn_ffi._tensors.dtypes import Floats
from cudnn_ffi._tensors.pieces import pieces
from cudnn_ffi._tensors.spec import TensorSpec, like, memory_order

_Defined = Literal["leaky_relu", "softplus", "hardsigmoid", "hardswish", "mish", "gelu_tanh"]
Mode = Literal[ActivationName, "clipped_relu", _Defined]

# The graph API's name for each function's coefficient.
_COEFFICIENTS = {"clipped_relu": "relu_upper_clip", "elu": "elu_alpha", "swish": "swish_beta"}
_COEFFICIENTS |= {mode: "coefficient" for mode, each in DEFINITIONS.items() if each.coefficient}


@dataclass(frozen=True)
class _Function:
    mode: str
    coefficient: float | None

    @classmethod
    def parse(cls, x: TensorSpec, mode: str, coefficient: float | None) -> _Function:
        check_dtype("x", x)
        mode = usual_name(choice("mode", mode, get_args(Mode)))
        check_activation(mode, x.dtype)
        if coefficient is None:
            return cls(mode, 6.0 if mode == "clipped_relu" else None)
        if mode not in _COEFFICIENTS:
            raise ValueError(f"{mode} takes no coefficient")
        if mode == "leaky_relu":
            if not math.isfinite(real("coefficient", coefficient)):
                raise ValueError(f"coefficient must be finite, not {coefficient}")
        elif not 0 < real("coefficient", coefficient) < math.inf:
            raise ValueError(f"coefficient must be finite and above 0, not {coefficient}")
        return cls(mode, float(coefficient))

    def routes(self, problem: Activation | ActivationBackward, *names: Any) -> list[Route]:
        """A legacy kernel leads: it needs no compiling, and only it computes in float64."""
        is_one_call = self.mode not in ("gelu", *DEFINITIONS)
        routes = [Route("legacy", problem.legacy, is_one_call, plain=True)]
        if problem.x.dtype != "float64":
            routes.insert(is_one_call, Route("graph", partial(self._in_graph, *names)))
        return routes

    def noise(self, name: str, normal: Floats) -> Floats:
        """Past a ceiling, but not on it: at the kink, either slope is right."""
        if name == "x" and self.mode.startswith("hard"):
            return normal * 2
        if name != "x" or self.mode != "clipped_relu" or not self.coefficient:
            return normal
        return np.where(abs(normal - 1) < 0.03, 0.5, normal) * self.coefficient

    def _in_graph(self, direction: str, inputs: str, output: str, program: Program) -> None:
        mode = f"{self.mode.removeprefix('clipped_').upper()}_{direction}"
        mode = self.mode if self.mode in DEFINITIONS else mode
        settings: Any = (
            {} if self.coefficient is None else {_COEFFICIENTS[self.mode]: self.coefficient}
        )
        with staged(program, inputs, output, order=memory_order(program["x"].spec)) as operands:
            for piece in pieces(*operands):
                run_pointwise(program, mode, *piece, **settings)


@dataclass(frozen=True)
class Activation(Problem, name="activation"):
    x: TensorSpec
    function: _Function

    in_place = ("x",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def noise(self, name: str, normal: Floats) -> Floats:
        return self.function.noise(name, normal)

    def routes(self) -> Sequence[Route]:
        return self.function.routes(self, "FWD", "x", "y")

    def links(self) -> list[Link]:
        mode, coefficient = self.function.mode, self.function.coefficient
        if mode in DEFINITIONS:
            links: list[Link] = []

            def link(mode: str, *operands: str | int | float) -> int:
                links.append(Link("pointwise", operands, mode))
                return len(links) - 1

            evaluate(link, mode, coefficient, "x")
            return links
        settings = {_COEFFICIENTS[mode].partition("_")[2]: coefficient} if coefficient else {}
        return [Link("pointwise", ("x",), mode.removeprefix("clipped_"), settings)]

    def legacy(self, program: Program) -> None:
        with staged(program, "x", "y", order=memory_order(self.x)) as (x, y):
            activate(program, self.function.mode, x, y, self.function.coefficient)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return ActivationBackward(like(outputs["y"]), self.x, outputs["y"], self.function)

    def gradients(self, at: Pullback, wanted: Sequence[str]) -> dict[str, Any]:
        """A ReLU's result has the sign of its input, which then need not be kept."""
        x = at["y" if self.function.mode == "relu" else "x"]
        return at.run(self.backward("x", at.outputs), x=x)


@dataclass(frozen=True)
class ActivationBackward(Problem, name="activation_backward"):
    dy: TensorSpec
    x: TensorSpec
    y: TensorSpec
    function: _Function

    in_place = ("dy",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x)}

    def noise(self, name: str, normal: Floats) -> Floats:
        return self.function.noise(name, normal)

    def source(self) -> Problem:
        return Activation(self.x, self.function)

    def routes(self) -> Sequence[Route]:
        return self.function.routes(self, "BWD", "dy x", "dx")

    def legacy(self, program: Program) -> None:
        mode, coefficient = self.function.mode, self.function.coefficient
        with staged(program, "y dy x", "dx", order=memory_order(self.x)) as (y, dy, x, dx):
            activate_backward(program, mode, y, dy, x, dx, coefficient)


@Operation
def activation(x: TensorSpec, mode: Mode, *, coefficient: float | None = None) -> Problem:
    """Apply a function to each element: "relu", "leaky_relu", "clipped_relu", "sigmoid", "tanh",
    "elu", "swish" or "silu", "gelu", "gelu_tanh", "softplus", "mish", "hardsigmoid" or "hardswish".

    `coefficient` is the slope of "leaky_relu" (0.01), the ceiling of "clipped_relu" (6), alpha of
    "elu" (1), or beta of "swish" or "softplus" (1).
    """
    return Activation(x, _Function.parse(x, mode, coefficient))


@Operation
def activation_backward(
    dy: TensorSpec, x: TensorSpec, y: TensorSpec, mode: Mode, *, coefficient: float | None = None
) -> Problem:
    """The gradient of `activation`, whose result was `y`."""
    function = _Function.parse(x, mode, coefficient)
    check_like(x, dy=dy, y=y)
    return ActivationBackward(dy, x, y, function)
