"""The descriptor of a spatial transformer."""

from __future__ import annotations

import math
from typing import Any

from cudnn_ffi._arguments import INT32_MAX, Ints, integers
from cudnn_ffi._descriptors.base import Descriptor, dtype_among
from cudnn_ffi._loader import Library

_DTYPES = ("float16", "float32", "float64")


class SpatialTransformerDescriptor(Descriptor):
    """Affine grids and bilinear sampling for a result of `shape` (N, C, H, W)."""

    _c_name = "SpatialTransformer"
    _shown = ("shape", "dtype")

    def __init__(self, shape: Ints, dtype: Any, *, library: Library | None = None) -> None:
        self._shape = shape = integers("shape", shape, minimum=1)
        if len(shape) != 4 or math.prod(shape) > INT32_MAX:
            raise ValueError(f"shape must be (N, C, H, W) with under 2**31 elements, not {shape}")
        self._dtype = dtype = dtype_among(dtype, _DTYPES)
        super().__init__(library)
        self._set(
            "cudnnSetSpatialTransformerNdDescriptor",
            *(self._constant("CUDNN_SAMPLER_BILINEAR"), self._data_type(dtype), len(shape), shape),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype
