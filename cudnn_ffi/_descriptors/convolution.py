"""The descriptor of a convolution in 1, 2 or 3 dimensions."""

from __future__ import annotations

from typing import Any, Literal, get_args

from cudnn_ffi._arguments import Ints, choice, flag, integers, is_sequence, per_axis
from cudnn_ffi._descriptors.base import Descriptor, check_descriptor
from cudnn_ffi._descriptors.geometry import Geometry
from cudnn_ffi._descriptors.tensor import FilterDescriptor, TensorDescriptor
from cudnn_ffi._loader import Library
from cudnn_ffi._tensors.dtypes import compute_dtype, dtype_name

Mode = Literal["cross_correlation", "convolution"]

_MAX_AXES = 3


class ConvolutionDescriptor(Descriptor):
    """A cross-correlation of `dtype` data, summed in float32 (float64 for float64).

    It has as many spatial axes as `padding`, `stride` and `dilation` have values, and two if all
    are single numbers. float32 stays float32 unless `allow_tf32`. With
    `mode="convolution"` the filter is reversed along its spatial axes.
    """

    _c_name = "Convolution"
    _shown = ("dtype", "padding", "stride", "dilation", "groups", "mode", "allow_tf32")

    def __init__(
        self,
        dtype: Any,
        *,
        padding: Ints = 0,
        stride: Ints = 1,
        dilation: Ints = 1,
        groups: int = 1,
        mode: Mode = "cross_correlation",
        allow_tf32: bool = False,
        library: Library | None = None,
    ) -> None:
        given = {"padding": padding, "stride": stride, "dilation": dilation}
        lengths = [len(integers(name, each)) for name, each in given.items() if is_sequence(each)]
        self._axes = axes = max(lengths, default=2)
        if not 1 <= axes <= _MAX_AXES:
            raise ValueError(f"padding, stride and dilation take 1 to 3 values, not {axes}")
        self._dtype = dtype = dtype_name(dtype)
        super().__init__(library)
        self._data_type(dtype)  # refuses a type that the release lacks
        extra = [1] if axes == 1 else []  # cuDNN starts at two axes
        self._set(
            "cudnnSetConvolutionNdDescriptor",
            axes + len(extra),
            [*per_axis("padding", padding, axes, minimum=0), *[0] * len(extra)],
            [*per_axis("stride", stride, axes, minimum=1), *extra],
            [*per_axis("dilation", dilation, axes, minimum=1), *extra],
            self._constant(f"CUDNN_{choice('mode', mode, get_args(Mode)).upper()}"),
            self._data_type("int32" if "int" in dtype else compute_dtype(dtype)),
        )
        self._set("cudnnSetConvolutionGroupCount", *per_axis("groups", groups, 1, minimum=1))
        self._set_math(flag("allow_tf32", allow_tf32))

    def _set_math(self, allow_tf32: bool) -> None:
        self._set("cudnnSetConvolutionMathType", self._math_type(self._dtype, allow_tf32))

    def _read(self, index: int) -> tuple[int, ...]:
        return tuple(self._get("cudnnGetConvolutionNdDescriptor", _MAX_AXES)[index][: self._axes])

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def padding(self) -> tuple[int, ...]:
        return self._read(1)

    @property
    def stride(self) -> tuple[int, ...]:
        return self._read(2)

    @property
    def dilation(self) -> tuple[int, ...]:
        return self._read(3)

    @property
    def groups(self) -> int:
        return int(self._get("cudnnGetConvolutionGroupCount")[0][0])

    @property
    def mode(self) -> str:
        (name,) = self._get("cudnnGetConvolutionNdDescriptor", _MAX_AXES)[4]
        return str(name).removeprefix("CUDNN_").lower()

    @property
    def allow_tf32(self) -> bool:
        """Whether cuDNN may round to TF32: never for other types than float32, or on cuDNN 7."""
        (math,) = self._get("cudnnGetConvolutionMathType")[0]
        return self.dtype == "float32" and self.library.features.tf32 and math != "CUDNN_FMA_MATH"

    def _geometry(self) -> Geometry:
        return Geometry(self.stride, self.padding, self.padding, self.dilation, self.groups)

    def output_shape(self, x: TensorDescriptor, w: FilterDescriptor) -> tuple[int, ...]:
        """The shape of the convolution of `x` with `w`, as cuDNN works it out."""
        check_descriptor("x", x, TensorDescriptor, self.library)
        check_descriptor("w", w, FilterDescriptor, self.library)
        rank = self._axes + 2
        for name, shape in (("x", x.shape), ("w", w.shape)):
            if len(shape) != rank:
                raise ValueError(
                    f"{name} needs {rank} axes for this convolution, not shape {shape}"
                )
        self._geometry().output_shape(x.shape, w.shape)  # cuDNN would not say what is wrong
        (shape,) = self._get(
            "cudnnGetConvolutionNdForwardOutputDim", x.handle, w.handle, max(rank, 4)
        )
        return tuple(shape[:rank])
