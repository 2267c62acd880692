"""The bias, residual and activation that may follow a convolution or a normalisation."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, get_args

from cudnn_ffi._arguments import choice
from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._ops.separate.activations import activate, activate_backward, has_kernel
from cudnn_ffi._ops.separate.nodes import run_pointwise
from cudnn_ffi._planning.problem import Link
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import TensorSpec, preferred_layout
from cudnn_ffi._tensors.view import View

FromResult = Literal["relu", "sigmoid", "tanh", "elu"]  # whose gradient needs only their result
ActivationName = Literal[FromResult, "swish", "silu", "gelu"]
ACTIVATIONS, DIFFERENTIABLE_FROM_RESULT = get_args(ActivationName), get_args(FromResult)


def activation_name(activation: object, allowed: Collection[str] = ACTIVATIONS) -> str | None:
    return None if activation is None else usual_name(choice("activation", activation, allowed))


def usual_name(activation: str) -> str:
    return "swish" if activation == "silu" else activation


def check_activation(activation: str | None, dtype: str) -> None:
    if (activation, dtype) == ("gelu", "float64"):
        raise TypeError("activation='gelu' takes no float64: cuDNN computes it in float32")


def per_channel(vector: View, rank: int, layout: str = "NCHW") -> View:
    """A vector without gaps as a tensor of shape (1, C, 1, ...)."""
    return vector.reshape(1, *vector.shape, *[1] * (rank - 2), layout=layout)


def apply_activation(program: Program, activation: str, x: View, y: View) -> None:
    """By one call of either API if there is one. The operands are dense, in one layout."""
    if has_kernel(program, activation) or not program.may_compile or x.dtype == "float64":
        activate(program, activation, x, y)
    else:
        run_pointwise(program, f"{activation.upper()}_FWD", x, y)


def epilogue_links(addends: Sequence[str | int], activation: str | None) -> list[Link]:
    """Those that follow the link of a product."""
    links = [Link("pointwise", (-1, addend), "add") for addend in addends]
    return links + ([Link("pointwise", (-1,), activation)] if activation else [])


def is_bias(addend: TensorSpec, y: TensorSpec, axis: int) -> bool:
    """Whether it has one element for each index along that axis."""
    vector = tuple(size if each == axis % y.ndim else 1 for each, size in enumerate(y.shape))
    return View(addend, "").with_rank(y.ndim).shape == vector


def relu_and_other(activation: str | None) -> tuple[str | None, str | None]:
    """Only a ReLU stays fused in training: every backward pass can read it from the result."""
    return (activation, None) if activation == "relu" else (None, activation)


class Epilogue(NamedTuple):
    """activation(y + bias + residual), of which any part may be None."""

    bias: View | None = None
    residual: View | None = None
    activation: str | None = None

    def extend(self, graph: Description, y: Value) -> Value:
        """Add it to a graph, in the order that cuDNN's precompiled fusions have."""
        for addend in (self.residual, self.bias):
            if addend is not None:
                y = graph.pointwise("ADD", y, graph.tensor(addend))
        return graph.pointwise(f"{self.activation.upper()}_FWD", y) if self.activation else y

    def apply(self, program: Program, y: View) -> None:
        """Apply it to a dense `y` in place, by separate calls."""
        layout = preferred_layout(y.spec)
        bias = self.bias and per_channel(program.dense(self.bias), y.spec.ndim, layout)
        for part, residual in program.batches(y, self.residual):
            if bias:
                program.call("cudnnAddTensor", 1.0, bias, 1.0, part)
            if residual:
                program.call("cudnnAddTensor", 1.0, program.dense(residual, layout), 1.0, part)
            if self.activation:
                apply_activation(program, self.activation, part, part)


def before_activation(
    program: Program, activation: str | None, dy: View, y: View | None, layout: str
) -> View:
    """The gradient before an activation, from the gradient and the result after it."""
    if activation is None or y is None:
        return dy
    result = program.scratch(dy.shape, dy.dtype, layout)
    dy, y = program.dense(dy, layout), program.dense(y, layout)
    # cuDNN wants the activation's input too, but only for its sign, which the result shares.
    activate_backward(program, activation, y, dy, y, result)
    return result
