"""The bias, residual and activation that may follow a convolution or a normalisation."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from cudnn_ffi._arguments import choice
from cudnn_ffi._cuda.spec import preferred_layout
from cudnn_ffi._descriptors.activation import MODES, ActivationDescriptor
from cudnn_ffi._graph.description import Description, Value
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.program import Program

ACTIVATIONS = ("relu", "sigmoid", "tanh", "elu", "swish", "gelu")
DIFFERENTIABLE_FROM_RESULT = ("relu", "sigmoid", "tanh", "elu")
_ROW = 2**16  # a compiled kernel fails to launch on a row of millions


def activation_name(activation: object, allowed: Collection[str] = ACTIVATIONS) -> str | None:
    return None if activation is None else choice("activation", activation, allowed)


def check_activation(activation: str | None, dtype: str) -> None:
    if (activation, dtype) == ("gelu", "float64"):
        raise TypeError("activation='gelu' takes no float64: cuDNN computes it in float32")


def per_channel(vector: Operand, rank: int, layout: str = "NCHW") -> Operand:
    """A vector without gaps as a tensor of shape (1, C, 1, ...)."""
    return vector.reshape(1, *vector.shape, *[1] * (rank - 2), layout=layout)


def run_pointwise(program: Program, mode: str, *operands: Operand, **settings: Any) -> None:
    """One pointwise node on dense operands of one layout. The last is the result."""
    program.library.require("runtime_fusion")
    rows, rest = divmod(operands[0].spec.size, _ROW)
    for height, width, start in ((rows, _ROW, 0), (1, rest, rows * _ROW)):
        if size := height * width:
            *inputs, result = (
                o.view((1, height, width), (size, width, 1), start) for o in operands
            )
            graph = Description()
            graph.store(graph.pointwise(mode, *map(graph.tensor, inputs), **settings), result)
            program.execute(graph)


class Epilogue(NamedTuple):
    """activation(y + bias + residual), of which any part may be None."""

    bias: Operand | None = None
    residual: Operand | None = None
    activation: str | None = None

    def extend(self, graph: Description, y: Value) -> Value:
        """Add it to a graph, in the order that cuDNN's precompiled fusions have."""
        for addend in (self.residual, self.bias):
            if addend is not None:
                y = graph.pointwise("ADD", y, graph.tensor(addend))
        return graph.pointwise(f"{self.activation.upper()}_FWD", y) if self.activation else y

    def apply(self, program: Program, y: Operand) -> None:
        """Apply it to a dense `y` in place, by separate calls."""
        layout = preferred_layout(y.spec)
        bias = self.bias and per_channel(program.dense(self.bias), y.spec.ndim, layout)
        for part, residual in program.batches(y, self.residual):
            if bias:
                program.call("cudnnAddTensor", 1.0, bias, 1.0, part)
            if residual:
                program.call("cudnnAddTensor", 1.0, program.dense(residual, layout), 1.0, part)
            if self.activation in MODES:
                descriptor = ActivationDescriptor(self.activation, library=program.library)
                program.call("cudnnActivationForward", descriptor, 1.0, part, 0.0, part)
            elif self.activation:
                run_pointwise(program, f"{self.activation.upper()}_FWD", part, part)


def before_activation(
    program: Program, activation: str | None, dy: Operand, y: Operand | None, layout: str
) -> Operand:
    """The gradient before an activation, from the gradient and the result after it."""
    if activation is None or y is None:
        return dy
    descriptor = ActivationDescriptor(activation, library=program.library)
    result = program.scratch(dy.shape, dy.dtype, layout)
    for dy_part, y_part, part in program.batches(
        program.dense(dy, layout), program.dense(y, layout), result
    ):
        # cuDNN wants the activation's input too, but only for its sign, which the result shares.
        program.call("cudnnActivationBackward", descriptor, 1.0, y_part, dy_part, y_part, 0.0, part)
    return result
