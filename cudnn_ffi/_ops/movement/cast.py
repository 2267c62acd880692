"""Changing the type of an array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.problem import Problem, Pullback, check_dtype
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import dtype_name
from cudnn_ffi._tensors.spec import TensorSpec, like


@dataclass(frozen=True)
class Cast(Problem, name="cast"):
    x: TensorSpec
    dtype: str

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x, dtype=self.dtype)}

    def legacy(self, program: Program) -> None:
        move(program, program["x"], program["y"])

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        check_dtype("y", outputs["y"])
        return Cast(like(outputs["y"]), self.x.dtype)

    def gradients(self, at: Pullback, wanted: Sequence[str]) -> dict[str, Any]:
        return {"x": at["dy"]}


@Operation
def cast(x: TensorSpec, dtype: Any) -> Problem:
    """A copy of `x` in another type. Floats round to nearest, and towards 0 to become integers."""
    return Cast(x, dtype_name(dtype))
