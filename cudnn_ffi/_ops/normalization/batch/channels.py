"""Bringing any batch norm into the one form that cuDNN's calls take."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from cudnn_ffi import enums
from cudnn_ffi._descriptors.activation import ActivationDescriptor
from cudnn_ffi._planning.program import Program, unsupported
from cudnn_ffi._planning.reserve import RESERVE
from cudnn_ffi._tensors.spec import TensorSpec, has_layout, preferred_layout
from cudnn_ffi._tensors.view import View

BY_LEGACY_FUSION, BY_GRAPH, BY_SEPARATE_CALLS = range(3)  # the writers of a reserve


class Channels:
    """Every batch norm as a spatial one of 4 axes. Per activation, each element is a channel."""

    def __init__(self, program: Program, layout: str | None = None) -> None:
        self.program = program
        x, self.channels = program["x"].spec, program["scale"].spec.size
        is_spatial = program["scale"].spec.ndim == 1
        self.layout = (layout or preferred_layout(x)) if is_spatial else "NCHW"
        pixels = x.size // (x.shape[0] * self.channels)
        width = x.shape[-1] if pixels > 1 else 1
        self.shape = x.shape[0], self.channels, pixels // width, width
        self.staged_layout = "NHWC" if pixels == 1 else self.layout

    def _flat(self, dense: View) -> View:
        strides = TensorSpec(self.shape, dense.dtype, layout=self.staged_layout).strides
        return dense.view(self.shape, strides)

    def data(self, operand: View) -> View:
        return self._flat(self.program.dense(operand, self.layout))

    def _per_channel(self, dense: View) -> View:
        strides = TensorSpec((1, self.channels, 1, 1), "int8", layout=self.staged_layout).strides
        return dense.view((1, self.channels, 1, 1), strides)

    def parameter(self, name: str) -> View:
        return self._per_channel(self.program.dense(self.program[name]))

    def spare_parameter(self) -> View:
        self.program.fill(spare := self.program.scratch([self.channels], "float32"), 0)
        return self._per_channel(spare)

    @contextlib.contextmanager
    def results(self, *names: str) -> Iterator[list[Any]]:
        """Stand-ins for the named outputs, or None for those that the problem lacks."""
        program, staged = self.program, []
        with contextlib.ExitStack() as stack:
            for name in names:
                operand = program.get(name)
                if operand and name in ("y", "dx", "dresidual"):
                    dense = stack.enter_context(program.dense_result(operand, self.layout))
                    operand = self._flat(dense)
                elif operand:
                    read = name.startswith("running")
                    dense = stack.enter_context(program.dense_result(operand, read=read))
                    operand = self._per_channel(dense)
                staged.append(operand)
            yield staged

    def fusion(self, activation: str | None, has_residual: bool) -> tuple[Any, Any, Any]:
        """The mode, operations and activation for cuDNN's fused calls, or give up on them."""
        self.program.library.require("batch_norm_ops")
        self.program.needs_rehearsal = True  # the types that work depend on the release and the GPU
        is_last = has_layout(TensorSpec(self.shape, "int8", layout=self.staged_layout), "NHWC")
        if not is_last or self.channels % 4 or self.program["x"].dtype == "float64":
            unsupported("fused batch norm needs a multiple of 4 channels, last in memory")
        mode, ops = enums.BatchNormMode.SPATIAL_PERSISTENT, enums.BatchNormOps
        if activation is None and not has_residual:
            return mode, ops.BN, None
        if activation != "relu":
            unsupported("batch norm is fused only with relu")
        descriptor = ActivationDescriptor(activation, library=self.program.library)
        return mode, ops.BN_ADD_ACTIVATION if has_residual else ops.BN_ACTIVATION, descriptor

    def mask(self) -> tuple[View, int]:
        """The reserve as a graph has it, a bit for each positive result, and its bytes."""
        self.program.avoid("batch_norm_mask", self.staged_layout != "NHWC" or self.channels % 8)
        spec = TensorSpec(self.shape, "bool", layout="NHWC")
        return View(spec, RESERVE), spec.size // 8

    def reserve_size(self, fusion: tuple[Any, Any, Any], x: View) -> int:
        return self.program.size("cudnnGetBatchNormalizationTrainingExReserveSpaceSize", *fusion, x)
