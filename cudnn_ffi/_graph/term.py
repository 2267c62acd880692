"""A node of a user's graph, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cudnn_ffi._graph import modes
from cudnn_ffi._tensors.spec import TensorSpec
from cudnn_ffi._tensors.view import View

POOLS = {"max_pool": "MAXPOOL", "avg_pool": "AVGPOOL_INCLUDE_PADDING"}
NORMS = ("layer_norm", "rms_norm")
PRODUCTS = ("conv", "matmul")


@dataclass(frozen=True)
class Term:
    """One node of a graph, and the tensor that it gives."""

    name: str
    kind: str  # "input", or the method of Graph that made it
    spec: TensorSpec
    operands: tuple[str | float, ...] = ()  # the names of earlier terms, or constants
    mode: str = ""
    settings: tuple[tuple[str, Any], ...] = ()

    def pointwise(self) -> tuple[str, dict[str, Any]]:
        """The mode and the attributes of a pointwise node, by cuDNN's names."""
        family = self.mode.removesuffix("_bwd")
        attributes = {f"{family}_{name}": value for name, value in self.settings}
        return modes.member_name(self.mode), attributes

    def __str__(self) -> str:
        arguments = [*map(str, self.operands), *(f"{key}={value}" for key, value in self.settings)]
        return f"{self.name} = {self.mode or self.kind}({', '.join(arguments)}): {self.spec}"


def as_bytes(operand: View) -> View:
    """cuDNN's own bools are packed as bits, so ours are the numbers 0 and 1."""
    return operand.as_type("int8") if operand.dtype == "bool" else operand
