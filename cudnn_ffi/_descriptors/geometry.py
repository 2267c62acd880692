"""The arithmetic of a convolution's shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from cudnn_ffi._arguments import Ints, choice, integer, is_sequence, per_axis

Padding: TypeAlias = int | Literal["same", "valid"] | Sequence[int | Sequence[int]]
Shape: TypeAlias = tuple[int, ...]


def padding_pairs(padding: object, axes: int) -> tuple[Shape, Shape]:
    """The padding before and after each axis, from a number or a (before, after) pair for each."""
    entries = list(padding) if is_sequence(padding) else [padding]  # type: ignore[call-overload]
    if len(entries) not in (1, axes):
        raise ValueError(
            f"padding needs one entry or {axes}, each a number or a (before, after) pair, "
            f"not {padding!r}"
        )
    pairs = [per_axis("padding", entry, 2, minimum=0) for entry in entries]
    before, after = zip(*pairs * (axes // len(pairs)), strict=True)
    return before, after


@dataclass(frozen=True)
class Geometry:
    """How a filter moves over its input."""

    stride: Shape
    pad_before: Shape
    pad_after: Shape  # negative where the end of the input is left out
    dilation: Shape
    groups: int

    @classmethod
    def parse(
        cls,
        x_shape: Shape,
        w_shape: Shape,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        *,
        name: str = "x",
    ) -> Geometry:
        axes = len(x_shape) - 2
        if not 1 <= axes <= 3:
            raise ValueError(
                f"{name} must have 3, 4 or 5 axes (N, C, spatial), not shape {x_shape}"
            )
        if len(w_shape) != len(x_shape):
            raise ValueError(f"w must have {len(x_shape)} axes as {name} has, not shape {w_shape}")
        if 0 in w_shape:
            raise ValueError(f"w must not be empty, but has shape {w_shape}")
        stride = per_axis("stride", stride, axes, minimum=1)
        dilation = per_axis("dilation", dilation, axes, minimum=1)
        if not isinstance(padding, str):
            before, after = padding_pairs(padding, axes)
        elif choice("padding", padding, ("same", "valid")) == "valid":
            before = after = (0,) * axes
        else:
            totals = [
                max((-(-size // step) - 1) * step + (window - 1) * gap + 1 - size, 0)
                for size, window, step, gap in zip(
                    x_shape[2:], w_shape[2:], stride, dilation, strict=True
                )
            ]
            before = tuple(total // 2 for total in totals)
            after = tuple(total - total // 2 for total in totals)
        return cls(stride, before, after, dilation, integer("groups", groups, minimum=1))

    @property
    def is_strided_and_dilated(self) -> bool:
        return min(max(self.stride), max(self.dilation)) > 1

    def reach(self, w_shape: Shape) -> Shape:
        """How much of the input one position of the filter covers."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(w_shape[2:], self.dilation, strict=True))

    def padded(self, x_shape: Shape) -> Shape:
        return tuple(map(sum, zip(x_shape[2:], self.pad_before, self.pad_after, strict=True)))

    def output_shape(self, x_shape: Shape, w_shape: Shape) -> Shape:
        if w_shape[0] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {w_shape[0]} filters of w")
        if x_shape[1] != w_shape[1] * self.groups:
            raise ValueError(
                f"x has {x_shape[1]} channels, but w of shape {w_shape} with "
                f"groups={self.groups} expects {w_shape[1] * self.groups}"
            )
        padded, reach = self.padded(x_shape), self.reach(w_shape)
        if 0 in x_shape[2:] or any(size < span for size, span in zip(padded, reach, strict=True)):
            raise ValueError(
                f"w covers {reach}, more than x of size {x_shape[2:]} ({padded} with padding)"
            )
        sizes = zip(padded, reach, self.stride, strict=True)
        return x_shape[0], w_shape[0], *((size - span) // step + 1 for size, span, step in sizes)
