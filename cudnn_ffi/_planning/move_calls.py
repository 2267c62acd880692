"""Launches of our own kernel, on as few axes and as wide elements as the operands allow.

All operands have one rank. Those that are read broadcast, and never overlap the target.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cudnn_ffi._arguments import INT32_MAX
from cudnn_ffi._backend.target import Target
from cudnn_ffi._cuda import driver, mover
from cudnn_ffi._planning.calls import Call, Launch
from cudnn_ffi._tensors.dtypes import FLOATS, FP8
from cudnn_ffi._tensors.view import STREAM, Addresses, View

INDEX_TYPES = "int32", "int64"


class Index(NamedTuple):
    """Positions along an axis. One that is out of range reads NaN, or 0, and writes nothing."""

    positions: View
    axis: int
    ignored: int | None = None  # it reads 0. With none, negative positions count from the end.


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in bytes: of the target, the source and the index


def move_calls(
    gpu: Target,
    source: View,
    target: View,
    index: Index | None = None,
    scatters: bool = False,
    adds: bool = False,
    flipped: Collection[int] = (),
) -> Iterator[Call]:
    shape, indexed = (source.shape, target) if scatters else (target.shape, source)
    if 0 in shape:
        return
    operands = [target, source, index.positions if index else target]
    strides = [_byte_strides(each) for each in operands]
    starts, words = [0, 0, 0], dict.fromkeys(mover.WORDS, 0)
    for axis in flipped:
        starts[1] += (shape[axis] - 1) * strides[1][axis]
        strides[1][axis] *= -1
    if index:
        own, limit = strides[0 if scatters else 1], indexed.shape[index.axis]
        words |= {
            "step": own[index.axis],
            "limit": limit,
            "missing": -(source.dtype in (*FLOATS, *FP8)),
        }
        words["ignored"] = index.ignored or 0
        own[index.axis] = 0
    else:
        strides[2] = [0] * len(shape)
    axes = _merged(map(_Axis, shape, zip(*strides, strict=True)), 1 if scatters else 0)
    types = source.dtype, target.dtype
    if source.dtype == target.dtype and not adds:
        aligned = math.gcd(source.spec.alignment, target.spec.alignment, starts[1], words["step"])
        axes, width = _in_wide_elements(axes, source.spec.itemsize, aligned)
        types = str(width), str(width)
    form = mover.Form(len(axes), *types, "", scatters)
    if index:
        form = form._replace(index_type=index.positions.dtype, ignores=index.ignored is not None)
    for part, shifts in _countable(axes, starts):
        places = [(o.buffer, o.offset + n) for o, n in zip(operands, shifts, strict=True)]
        yield _MoveCall(gpu, form, places, words, part)


def _byte_strides(operand: View) -> list[int]:
    pairs = zip(operand.shape, operand.strides, strict=True)
    return [stride * operand.spec.itemsize * (size > 1) for size, stride in pairs]


def _merged(axes: Iterator[_Axis], leader: int) -> list[_Axis]:
    """As few as possible, innermost first by the strides of one operand."""
    found: list[_Axis] = []
    for axis in sorted((a for a in axes if a.size > 1), key=lambda a: a.strides[leader]):
        if found and axis.strides == tuple(n * found[-1].size for n in found[-1].strides):
            found[-1] = _Axis(found[-1].size * axis.size, found[-1].strides)
        else:
            found.append(axis)
    return found or [_Axis(1, (0, 0, 0))]


def _in_wide_elements(axes: list[_Axis], itemsize: int, aligned: int) -> tuple[list[_Axis], int]:
    """Neighbours that stay neighbours are moved up to 16 bytes at a time."""
    inner, *outer = axes
    if inner.strides != (itemsize, itemsize, 0):
        return axes, itemsize
    run = inner.size * itemsize
    width = math.gcd(aligned, run, *(n for axis in outer for n in axis.strides[:2]))
    return [_Axis(run // width, (width, width, 0)), *outer], width


def _countable(axes: list[_Axis], starts: Sequence[int]) -> Iterator[tuple[list[_Axis], list[int]]]:
    """Parts whose elements 31 bits can count, each with where it starts in the operands."""
    if math.prod(axis.size for axis in axes) <= INT32_MAX:
        yield axes, list(starts)
        return
    at = max(index for index, axis in enumerate(axes) if axis.size > 1)
    size, strides = axes[at]
    for first, count in ((0, size // 2), (size // 2, size - size // 2)):
        shifted = [start + first * stride for start, stride in zip(starts, strides, strict=True)]
        yield from _countable([*axes[:at], _Axis(count, strides), *axes[at + 1 :]], shifted)


class _MoveCall(Call):
    def __init__(
        self,
        target: Target,
        form: mover.Form,
        places: list[tuple[str, int]],
        words: dict[str, int],
        axes: list[_Axis],
    ) -> None:
        self.name = "scatter" if form.scatters else "gather" if form.index_type else "move"
        self._target, self._form, self._places = target, form, places
        count = math.prod(axis.size for axis in axes)
        self._blocks = -(-count // (mover.THREADS * mover.ITEMS))
        self._words = [*(words | {"count": count}).values()]
        self._words += [n for size, steps in axes for n in (size, *mover.divider(size), *steps)]

    def bind(self, addresses: Addresses) -> Launch:
        assert self._target.handle is not None
        words = driver.ffi.new("int64_t[]", self._words)
        words[0:3] = [addresses[buffer] + offset for buffer, offset in self._places]
        launch = partial(
            driver.raw().cuLaunchKernel,
            mover.kernel(self._target.handle.context, self._form),
            *(self._blocks, 1, 1, mover.THREADS, 1, 1, 0, addresses[STREAM]),
            *(driver.ffi.new("void *[]", [words]), driver.ffi.NULL),
        )
        return launch, self, (), words

    def fail(self, status: int) -> None:
        driver.check(status, "cuLaunchKernel")
