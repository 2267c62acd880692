"""The descriptor of pooling in 1, 2 or 3 dimensions."""

from __future__ import annotations

from typing import NamedTuple

from cudnn_ffi._arguments import Ints, choice, flag, integers, is_sequence, per_axis
from cudnn_ffi._descriptors.base import Descriptor, check_descriptor
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._descriptors.tensor import MIN_RANK, TensorDescriptor
from cudnn_ffi._loader import Library

MAX_AXES = 3


class Window(NamedTuple):
    """How a pooling window moves over the last axes of its input."""

    size: Shape
    stride: Shape
    padding: Shape

    @classmethod
    def parse(cls, axes: int, window: Ints, stride: Ints | None, padding: Ints) -> Window:
        size = per_axis("window", window, axes, minimum=1)
        stride = size if stride is None else per_axis("stride", stride, axes, minimum=1)
        padding = per_axis("padding", padding, axes, minimum=0)
        if any(pad >= n for pad, n in zip(padding, size, strict=True)):
            raise ValueError(
                f"padding {padding} must be less than window {size}, or a window holds no data"
            )
        return cls(size, stride, padding)

    def output_shape(self, shape: Shape, name: str = "x") -> Shape:
        leading, spatial = shape[: -len(self.size)], shape[-len(self.size) :]
        room = [n + 2 * pad - size for n, size, _, pad in zip(spatial, *self, strict=True)]
        if min(room) < 0 or 0 in spatial:
            raise ValueError(
                f"window {self.size} does not fit in {name} of size {spatial} with padding "
                f"{self.padding}"
            )
        return *leading, *(n // step + 1 for n, step in zip(room, self.stride, strict=True))


class PoolingDescriptor(Descriptor):
    """Pooling with `mode` "max", which passes NaN on, or "avg".

    It has as many spatial axes as `window` has values, and two for a single number. `stride`
    defaults to the window. An average counts padding as zeros unless `count_padding` is False.
    """

    _c_name = "Pooling"
    _shown = ("mode", "window", "stride", "padding", "count_padding", "deterministic")

    def __init__(
        self,
        mode: str,
        window: Ints,
        *,
        stride: Ints | None = None,
        padding: Ints = 0,
        count_padding: bool = True,
        deterministic: bool = False,
        library: Library | None = None,
    ) -> None:
        names = {
            "max": "MAX_DETERMINISTIC" if flag("deterministic", deterministic) else "MAX",
            "avg": f"AVERAGE_COUNT_{'IN' if flag('count_padding', count_padding) else 'EX'}CLUDE"
            "_PADDING",
        }
        c_mode = names[choice("mode", mode, names)]
        self._axes = axes = len(integers("window", window)) if is_sequence(window) else 2
        if not 1 <= axes <= MAX_AXES:
            raise ValueError(f"window takes 1 to 3 values, not {axes}")
        size, stride, padding = Window.parse(axes, window, stride, padding)
        if axes == 1:  # cuDNN starts at two axes
            size, stride, padding = (*size, 1), (*stride, 1), (*padding, 0)
        super().__init__(library)
        self._set(
            "cudnnSetPoolingNdDescriptor",
            self._constant(f"CUDNN_POOLING_{c_mode}"),
            self._constant("CUDNN_PROPAGATE_NAN"),
            *(len(size), size, padding, stride),
        )

    def _read(self) -> tuple[str, Window]:
        (mode,), _, _, *values = self._get("cudnnGetPoolingNdDescriptor", MAX_AXES)
        size, padding, stride = (tuple(each[: self._axes]) for each in values)
        return mode, Window(size, stride, padding)

    @property
    def mode(self) -> str:
        return "max" if "MAX" in self._read()[0] else "avg"

    @property
    def window(self) -> tuple[int, ...]:
        return self._read()[1].size

    @property
    def stride(self) -> tuple[int, ...]:
        return self._read()[1].stride

    @property
    def padding(self) -> tuple[int, ...]:
        return self._read()[1].padding

    @property
    def count_padding(self) -> bool:
        return "EXCLUDE" not in self._read()[0]

    @property
    def deterministic(self) -> bool:
        """Whether the gradient is the same on every run, as that of an average always is."""
        return self._read()[0] != "CUDNN_POOLING_MAX"

    def output_shape(self, x: TensorDescriptor) -> tuple[int, ...]:
        """The shape of pooled `x`, as cuDNN works it out."""
        check_descriptor("x", x, TensorDescriptor, self.library)
        rank = self._axes + 2
        if len(x.shape) != rank:
            raise ValueError(f"x needs {rank} axes for this pooling, not shape {x.shape}")
        self._read()[1].output_shape(x.shape)  # cuDNN would not say what is wrong
        (shape,) = self._get("cudnnGetPoolingNdForwardOutputDim", x.handle, max(rank, MIN_RANK))
        return tuple(shape[:rank])
