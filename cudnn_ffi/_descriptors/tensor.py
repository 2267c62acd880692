"""Descriptors of tensors and filters."""

from __future__ import annotations

from typing import Any

from cudnn_ffi._arguments import INT32_MAX, Ints, integers
from cudnn_ffi._descriptors.base import MAX_RANK, VECTOR_TYPES, Descriptor, dtype_of
from cudnn_ffi._loader import Library, NotSupportedError
from cudnn_ffi._tensors.spec import TensorSpec, layout_name, preferred_layout

MIN_RANK = 4  # lower ranks get trailing axes of size 1, as most of cuDNN needs
VECTORISED = "NCHW_VECT_C"


def _checked_shape(shape: Ints) -> tuple[int, ...]:
    shape = integers("shape", shape, minimum=1)
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape {shape} has more than cuDNN's {MAX_RANK} axes")
    return shape


def _padded(values: tuple[int, ...], filler: int = 1) -> list[int]:
    return [*values, *[filler] * (MIN_RANK - len(values))]


def _check_size(spec: TensorSpec) -> None:
    if spec.nbytes // spec.itemsize > INT32_MAX:
        raise NotSupportedError(
            f"{spec} spans 2**31 elements or more, which this part of cuDNN cannot index",
            status="NOT_SUPPORTED",
        )


def _vector_type(shape: tuple[int, ...], dtype: Any, layout: str | None) -> str | None:
    """The name of `dtype` if it packs several channels into one element."""
    name = str(dtype).lower()
    is_vectorised = layout is not None and layout_name(layout, also=[VECTORISED]) == VECTORISED
    if name not in VECTOR_TYPES:
        if is_vectorised:
            raise ValueError(f"layout {VECTORISED} needs a dtype of {', '.join(VECTOR_TYPES)}")
        return None
    if layout is not None and not is_vectorised:
        raise ValueError(f"dtype {name} needs layout {VECTORISED}, not {layout}")
    width = int(name.partition("x")[2])
    if len(shape) < 2 or shape[1] % width:
        raise ValueError(f"dtype {name} needs a multiple of {width} channels, not shape {shape}")
    _check_size(TensorSpec(shape, "int8"))
    return name


class TensorDescriptor(Descriptor):
    """A tensor in N, C, spatial order, with a `layout` or with `strides` counted in elements.

    The types "int8x4", "uint8x4" and "int8x32" give vectorised channels.
    """

    _c_name = "Tensor"
    _shown = ("shape", "dtype", "strides")
    _rank = MAX_RANK

    def __init__(
        self,
        shape: Ints,
        dtype: Any,
        *,
        layout: str | None = None,
        strides: Ints | None = None,
        library: Library | None = None,
    ) -> None:
        shape = _checked_shape(shape)
        self._rank = len(shape)
        sizes = _padded(shape)
        super().__init__(library)
        if vector_type := _vector_type(shape, dtype, layout):
            if strides is not None:
                raise ValueError(f"strides cannot be given with dtype {vector_type}")
            self._set(
                "cudnnSetTensorNdDescriptorEx",
                self._constant(f"CUDNN_TENSOR_{VECTORISED}"),
                self._data_type(vector_type),
                len(sizes),
                sizes,
            )
            return
        spec = TensorSpec(shape, dtype, layout=layout, strides=strides)
        _check_size(spec)
        steps = tuple(min(stride, INT32_MAX) for stride in spec.strides)  # only where size is 1
        innermost = steps[-1] if preferred_layout(spec) == "NHWC" else 1
        self._set(
            "cudnnSetTensorNdDescriptor",
            self._data_type(spec.dtype),
            len(sizes),
            sizes,
            _padded(steps, innermost),
        )

    def _read(self) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        dtype, rank, shape, strides = self._get("cudnnGetTensorNdDescriptor", MAX_RANK)
        axes = min(rank[0], self._rank)
        return dtype_of(dtype[0]), tuple(shape[:axes]), tuple(strides[:axes])

    @property
    def dtype(self) -> str:
        return self._read()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._read()[1]

    @property
    def strides(self) -> tuple[int, ...]:
        return self._read()[2]

    @property
    def nbytes(self) -> int:
        return int(self._get("cudnnGetTensorSizeInBytes")[0][0])


class FilterDescriptor(Descriptor):
    """A filter of shape (output channels, input channels per group, *window)."""

    _c_name = "Filter"
    _shown = ("shape", "dtype", "layout")
    _rank = MAX_RANK

    def __init__(
        self, shape: Ints, dtype: Any, *, layout: str | None = None, library: Library | None = None
    ) -> None:
        shape = _checked_shape(shape)
        if len(shape) < 3:
            raise ValueError(f"shape {shape} of a filter needs two channel axes and a window")
        self._rank = len(shape)
        if vector_type := _vector_type(shape, dtype, layout):
            dtype, layout = vector_type, VECTORISED
        else:
            _check_size(spec := TensorSpec(shape, dtype))
            dtype, layout = spec.dtype, layout_name("NCHW" if layout is None else layout)
        super().__init__(library)
        sizes = _padded(shape)
        self._set(
            "cudnnSetFilterNdDescriptor",
            self._data_type(dtype),
            self._constant(f"CUDNN_TENSOR_{layout}"),
            len(sizes),
            sizes,
        )

    def _read(self) -> tuple[str, str, tuple[int, ...]]:
        dtype, layout, rank, shape = self._get("cudnnGetFilterNdDescriptor", MAX_RANK)
        axes = min(rank[0], self._rank)
        return dtype_of(dtype[0]), layout[0].removeprefix("CUDNN_TENSOR_"), tuple(shape[:axes])

    @property
    def dtype(self) -> str:
        return self._read()[0]

    @property
    def layout(self) -> str:
        return self._read()[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._read()[2]

    @property
    def nbytes(self) -> int:
        return int(self._get("cudnnGetFilterSizeInBytes")[0][0])
