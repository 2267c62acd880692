"""A computation as plain data: tensors, and the backend operations between them."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cudnn_ffi import enums
from cudnn_ffi._cuda.dtypes import compute_dtype
from cudnn_ffi._cuda.spec import TensorSpec, like
from cudnn_ffi._descriptors.geometry import Geometry
from cudnn_ffi._graph.backend import data_type


class Place(Protocol):
    """Where a tensor is at run time. The graph needs only its spec."""

    @property
    def spec(self) -> TensorSpec: ...


@dataclass(eq=False)
class Value:
    """A tensor of the graph. With neither a place nor a constant it is virtual."""

    uid: int
    spec: TensorSpec
    place: Any = None
    constant: float | None = None

    def __str__(self) -> str:
        return f"t{self.uid}" if self.constant is None else repr(self.constant)


class Node:
    """A backend descriptor to be. Attributes are plain values, `Value`s or other nodes."""

    def __init__(self, kind: str, /, **attributes: object) -> None:
        self.kind = kind
        self.attributes = attributes

    def __str__(self) -> str:
        shown = (
            f"{name}={value.name if isinstance(value, enum.Enum) else value}"
            for name, value in self.attributes.items()
            if value is not None
        )
        return f"{self.kind.removeprefix('operation_')}({', '.join(shown)})"


# A convolution's three forms, each with its names for the input, filter and output.
CONVOLUTIONS = {
    "forward": ("x", "w", "y"),
    "backward_data": ("dx", "w", "dy"),
    "backward_filter": ("x", "dw", "dy"),
}


class Description:
    def __init__(self) -> None:
        self.values: list[Value] = []
        self.nodes: list[Node] = []
        self.multiplies_float32 = False  # which tensor cores would round to TF32

    def virtual(self, spec: TensorSpec) -> Value:
        self.values.append(Value(len(self.values) + 1, spec))
        return self.values[-1]

    def tensor(self, place: Place) -> Value:
        return self.store(self.virtual(place.spec), place)

    def store(self, value: Value, place: Place) -> Value:
        """Have a result written to memory, in that memory's type and layout."""
        value.spec, value.place = place.spec, place
        return value

    def scalar(self, constant: float, rank: int, dtype: str = "float32") -> Value:
        value = self.virtual(TensorSpec((1,) * rank, dtype))
        value.constant = constant
        return value

    def add(self, kind: str, /, **attributes: object) -> None:
        self.nodes.append(Node(f"operation_{kind}", **attributes))

    def pointwise(self, mode: str, *inputs: Value, dtype: str = "", **settings: object) -> Value:
        """`mode` is a member of `enums.PointwiseMode`; those that end in _BWD take (dy, x)."""
        compute = compute_dtype(inputs[0].spec.dtype)
        shape = np.broadcast_shapes(*(value.spec.shape for value in inputs))
        widest = max((value.spec for value in inputs), key=lambda spec: spec.size)
        result = self.virtual(like(widest, shape, dtype or compute))
        if mode.startswith("RELU"):
            settings["nan_propagation"] = enums.NanPropagation.PROPAGATE_NAN
        settings.setdefault("math_prec", data_type(compute))
        roles: Sequence[str] = ("ydesc", "xdesc", "bdesc", "tdesc")
        if mode.endswith("_BWD"):
            roles = ("dxdesc", "dydesc", "xdesc")
        self.add(
            "pointwise",
            pw_descriptor=Node("pointwise", mode=enums.PointwiseMode[mode], **settings),
            **dict(zip(roles, (result, *inputs), strict=False)),
        )
        return result

    def convolution(
        self, form: str, geometry: Geometry, x: Value, w: Value, y: Value, beta: float = 0.0
    ) -> None:
        """One of the `CONVOLUTIONS`; its result is added to `beta` times what memory holds."""
        dtype = (x if form == "backward_filter" else w).spec.dtype
        self.multiplies_float32 |= dtype == "float32"
        scalar = float if dtype == "float64" else np.float32
        settings = Node(
            "convolution",
            comp_type=data_type(compute_dtype(dtype)),
            conv_mode=enums.ConvolutionMode.CROSS_CORRELATION,
            spatial_dims=len(geometry.stride),
            pre_paddings=geometry.pad_before,
            post_paddings=geometry.pad_after,
            dilations=geometry.dilation,
            filter_strides=geometry.stride,
        )
        tensors = dict(zip(CONVOLUTIONS[form], (x, w, y), strict=True))
        self.add(
            f"convolution_{form}", conv_desc=settings, alpha=scalar(1), beta=scalar(beta), **tensors
        )

    def bound_values(self) -> Iterator[Value]:
        """The values that need an address when the graph runs."""
        return (value for value in self.values if value.place or value.constant is not None)

    def __str__(self) -> str:
        tensors = [
            f"{value}: {value.spec}{'' if value.place else ' (virtual)'}"
            for value in self.values
            if value.constant is None
        ]
        return "\n".join([*tensors, *map(str, self.nodes)])
