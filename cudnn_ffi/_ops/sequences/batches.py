"""What operations on padded batches of sequences share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from cudnn_ffi._arguments import integers
from cudnn_ffi._descriptors.base import Descriptor
from cudnn_ffi._descriptors.tensor import TensorDescriptor
from cudnn_ffi._loader import Library
from cudnn_ffi._tensors.spec import TensorSpec
from cudnn_ffi._tensors.view import View

HostInts: TypeAlias = Any
"""Integers in host memory: lists, tuples or NumPy arrays."""


def steps_and_batch(x: TensorSpec, batch_first: bool) -> tuple[int, int]:
    if x.ndim == 2:
        return x.shape[0], 1
    if x.ndim != 3:
        axes = "batch, steps" if batch_first else "steps, batch"
        raise ValueError(f"x must be ({axes}, features) or (steps, features), not {x.shape}")
    return (x.shape[1], x.shape[0]) if batch_first else (x.shape[0], x.shape[1])


def per_sequence(name: str, values: object, batch: int, least: int, most: int) -> tuple[int, ...]:
    counts = integers(name, values, minimum=least)
    if len(counts) != batch:
        raise ValueError(f"{name} needs one value for each of {batch} sequences, not {len(counts)}")
    if max(counts, default=most) > most:
        raise ValueError(f"{name} must be at most {most}, not {max(counts)}")
    return counts


def parse_lengths(lengths: object, steps: int, batch: int) -> tuple[int, ...] | None:
    """The steps of each sequence, or None if none is padded."""
    if lengths is None:
        return None
    counts = per_sequence("lengths", lengths, batch, min(steps, 1), steps)
    return counts if min(counts, default=steps) < steps else None


def steps_first(operand: View, batch_first: bool = False) -> View:
    """A view with the batch as the second of three axes."""
    if operand.spec.ndim == 2:
        return operand.unsqueeze(1)
    return operand.permute((1, 0, 2)) if batch_first else operand


def describe_3d(library: Library, shape: Sequence[int], dtype: str) -> Descriptor:
    """A dense tensor of exactly three axes, which `TensorDescriptor` would pad to four."""
    descriptor = TensorDescriptor._blank(library)
    strides = TensorSpec(shape, dtype).strides
    descriptor._set("cudnnSetTensorNdDescriptor", descriptor._data_type(dtype), 3, shape, strides)
    return descriptor
