"""Descriptors of a recurrent network and of its sequences, on cuDNN 7's API and on the v8 API."""

from __future__ import annotations

from typing import Any

from cudnn_ffi._arguments import INT32_MAX, Ints, choice, flag, integers
from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._descriptors.base import Descriptor, check_descriptor, dtype_among, dtype_of
from cudnn_ffi._descriptors.dropout import DropoutDescriptor
from cudnn_ffi._descriptors.rnn_model import RNN, check_model
from cudnn_ffi._loader import Library
from cudnn_ffi._tensors.dtypes import FLOATS, compute_dtype

ALGORITHMS = "standard", "persist_static", "persist_static_small_h"
MAX_STEPS = 65535

_CELLS = {"relu": "RNN_RELU", "tanh": "RNN_TANH", "lstm": "LSTM", "gru": "GRU"}
_LAYOUTS = "seq_major_unpacked", "seq_major_packed", "batch_major_unpacked"


class RNNDescriptor(Descriptor):
    """A `model` on `dtype` data, summed in float32 (float64 for float64), that takes padded data.

    `dropout` acts between layers. On cuDNN 7, a projection needs a GPU to be described.
    """

    _c_name = "RNN"
    _shown = ("model", "dtype", "algorithm")
    _padding = "RNN_PADDED_IO_ENABLED"

    def __init__(
        self,
        model: RNN,
        dtype: Any,
        *,
        dropout: DropoutDescriptor | None = None,
        algorithm: str = "standard",
        allow_tf32: bool = False,
        library: Library | None = None,
    ) -> None:
        self._model, self._dtype = check_model(model), dtype_among(dtype, FLOATS)
        self._algorithm = choice("algorithm", algorithm, ALGORITHMS)
        super().__init__(library)
        if dropout is not None:
            check_descriptor("dropout", dropout, DropoutDescriptor, self.library)
        self._dropout = dropout or DropoutDescriptor._blank(self.library)  # cuDNN only points to it
        math_type = self._math_type(self.dtype, flag("allow_tf32", allow_tf32))
        names = (
            _CELLS[model.cell],
            "RNN_DOUBLE_BIAS" if model.bias else "RNN_NO_BIAS",
            "BIDIRECTIONAL" if model.bidirectional else "UNIDIRECTIONAL",
            "SKIP_INPUT" if model.skip_input else "LINEAR_INPUT",
            self._padding,
        )
        cell, bias, direction, first, padded = (self._constant(f"CUDNN_{name}") for name in names)
        data, sums = self._data_type(self.dtype), self._data_type(compute_dtype(self.dtype))
        if self.algorithm != "standard":
            self.library.require("rnn_v8")
        if self.library.features.rnn_v8:
            self._set(
                "cudnnSetRNNDescriptor_v8",
                self._constant(f"CUDNN_RNN_ALGO_{self.algorithm.upper()}"),
                *(cell, bias, direction, first, data, sums, math_type),
                *(model.input_size, model.hidden_size, model.proj_size or model.hidden_size),
                *(model.num_layers, self._dropout.handle, padded),
            )
            return
        self.library.require("rnn_v7")
        layers = model.hidden_size, model.num_layers, self._dropout.handle, first, direction, cell
        if hasattr(self.library.raw, "cudnnSetRNNDescriptor_v5"):  # which needs no GPU
            self._set("cudnnSetRNNDescriptor_v5", *layers, sums)
        else:
            gpu = current_site().handle(self.library).pointer
            standard = self._constant("CUDNN_RNN_ALGO_STANDARD")
            self.library.checked.cudnnSetRNNDescriptor_v6(gpu, self.handle, *layers, standard, sums)
        self._set("cudnnSetRNNBiasMode", bias)
        self._set("cudnnSetRNNMatrixMathType", math_type)
        self._set("cudnnSetRNNPaddingMode", padded)
        if model.proj_size:
            gpu = current_site().handle(self.library).pointer
            self.library.checked.cudnnSetRNNProjectionLayers(gpu, self.handle, model.proj_size, 0)

    @property
    def model(self) -> RNN:
        return self._model

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def algorithm(self) -> str:
        return self._algorithm


class UnpaddedRNNDescriptor(RNNDescriptor):
    _padding = "RNN_PADDED_IO_DISABLED"


class RNNDataDescriptor(Descriptor):
    """A batch of sequences of `shape` (steps, batch, features), whatever their `layout`.

    `lengths` has the steps of each sequence. cuDNN writes zeros to the padding of a result.
    """

    _c_name = "RNNData"
    _shown = ("shape", "dtype", "lengths", "layout")

    def __init__(
        self,
        shape: Ints,
        dtype: Any,
        *,
        lengths: Ints | None = None,
        layout: str = "seq_major_unpacked",
        library: Library | None = None,
    ) -> None:
        shape, dtype = integers("shape", shape, minimum=1), dtype_among(dtype, FLOATS)
        if len(shape) != 3 or max(shape) > INT32_MAX:
            raise ValueError(f"shape must be (steps, batch, features), each below 2**31: {shape}")
        steps, self._batch, _ = shape
        lengths = (steps,) * self._batch if lengths is None else integers("lengths", lengths, 1)
        if len(lengths) != self._batch or max(lengths) > steps:
            raise ValueError(f"lengths needs {self._batch} values up to {steps}, not {lengths}")
        layout = choice("layout", layout, _LAYOUTS)
        if layout == "seq_major_packed" and sorted(lengths, reverse=True) != list(lengths):
            raise ValueError(f"lengths of packed sequences must not increase: {lengths}")
        super().__init__(library)
        self._set(
            "cudnnSetRNNDataDescriptor",
            self._data_type(dtype),
            self._constant(f"CUDNN_RNN_DATA_LAYOUT_{layout.upper()}"),
            *shape,
            lengths,
            self.library.ffi.new("double *"),  # zero in every type
        )

    def _read(self) -> tuple[str, str, tuple[int, ...], tuple[int, ...]]:
        ffi = self.library.ffi
        dtype, layout = ffi.new("cudnnDataType_t *"), ffi.new("cudnnRNNDataLayout_t *")
        shape, lengths = ffi.new("int[3]"), ffi.new("int[]", self._batch)
        self._set(
            "cudnnGetRNNDataDescriptor",
            *(dtype, layout, shape, shape + 1, shape + 2, self._batch, lengths),
            ffi.new("double *"),
        )
        names = [ffi.string(ffi.cast(ffi.typeof(cell).item, cell[0])) for cell in (dtype, layout)]
        layout_name = names[1].removeprefix("CUDNN_RNN_DATA_LAYOUT_").lower()
        return dtype_of(names[0]), layout_name, tuple(shape), tuple(lengths)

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
    def lengths(self) -> tuple[int, ...]:
        return self._read()[3]
