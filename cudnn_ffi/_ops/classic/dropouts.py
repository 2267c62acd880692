"""Dropout, with random generators that live in an array of the caller's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.spec import TensorSpec, like, memory_order
from cudnn_ffi._descriptors.dropout import DropoutDescriptor, check_state, checked_probability
from cudnn_ffi._ops.classic.staging import WITHOUT_BFLOAT16, check_like, staged
from cudnn_ffi._ops.core.kernels import Addresses, Launch, LegacyCall
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.operation import Operation
from cudnn_ffi._ops.core.problem import (
    RESERVE,
    UNSIZED_RESERVE,
    Keywords,
    Problem,
    check_dtype,
)
from cudnn_ffi._ops.core.program import Program

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Draw:
    """The forward call. Its descriptor holds the state's address, so each binding has its own."""

    name = "cudnnDropoutForward"
    workspace_size = 0

    def __init__(self, program: Program, probability: float, *arguments: object) -> None:
        self._target, self._state = program.target, program["state"]
        self._probability, self._arguments = probability, arguments

    def bind(self, addresses: Addresses) -> Launch:
        descriptor = DropoutDescriptor(self._probability, library=self._target.library)
        descriptor._draw_from(addresses.of(self._state), self._state.spec.nbytes)
        return LegacyCall(self._target, self.name, (descriptor, *self._arguments)).bind(addresses)

    def export(self) -> str:
        return ""


@contextlib.contextmanager
def _flat(program: Program, source: str, result: str) -> Iterator[tuple[Operand, Operand, int]]:
    """Two operands and the size of their mask. Both passes order the mask as y is in memory."""
    with staged(program, source, result, order=memory_order(program["y"].spec)) as operands:
        first, second = (operand.reshape(1, 1, 1, operand.spec.size) for operand in operands)
        yield first, second, program.size("cudnnDropoutGetReserveSpaceSize", first)


@dataclass(frozen=True)
class Dropout(Problem):
    x: TensorSpec
    state: TensorSpec
    probability: float

    in_place = ("x",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x), RESERVE: UNSIZED_RESERVE}

    def updates(self) -> tuple[str, ...]:
        return ("state",)

    def is_empty(self) -> bool:
        return self.x.size == 0 or self.probability == 1  # cuDNN would scale by 1 / 0

    def legacy(self, program: Program) -> None:
        assert program.target.handle is not None
        check_state(self.state, program.target.handle)
        with _flat(program, "x", "y") as (x, y, size):
            draw = _Draw(program, self.probability, x, y, program.reserve(size), size)
            program.choose(lambda: [draw])

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        if wrt != "x":
            raise ValueError("dropout has a gradient for x only")
        return DropoutBackward(like(outputs["y"]), outputs["y"], outputs[RESERVE], self.probability)


@dataclass(frozen=True)
class DropoutBackward(Problem):
    dy: TensorSpec
    y: TensorSpec
    reserve: TensorSpec
    probability: float

    in_place = ("dy",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.y)}

    def is_empty(self) -> bool:
        return self.y.size == 0 or self.probability == 1

    def legacy(self, program: Program) -> None:
        descriptor = DropoutDescriptor(self.probability, library=program.library)
        with _flat(program, "dy", "dx") as (dy, dx, size):
            if self.reserve != TensorSpec(size, "uint8"):
                raise ValueError(f"reserve must be the one that came with y, not {self.reserve}")
            program.call("cudnnDropoutBackward", descriptor, dy, dx, program[RESERVE], size)


@Operation
def dropout(
    x: Array, state: Array, probability: float = 0.5, **keywords: Unpack[Keywords]
) -> Problem:
    """Zero elements with `probability` and scale up the rest. The result is (y, reserve).

    `state` comes from `dropout_state(seed)` and is advanced, so that each call draws a new mask.
    """
    check_dtype("x", x, WITHOUT_BFLOAT16)
    check_dtype("state", state, ["uint8"])
    return Dropout(x, state, checked_probability(probability))


@Operation
def dropout_backward(
    dy: Array, y: Array, reserve: Array, probability: float = 0.5, **keywords: Unpack[Keywords]
) -> Problem:
    """The gradient of `dropout`, whose results were `y` and `reserve`."""
    check_dtype("y", y, WITHOUT_BFLOAT16)
    check_like(y, dy=dy)
    check_dtype("reserve", reserve, ["uint8"])
    return DropoutBackward(dy, y, reserve, checked_probability(probability))
