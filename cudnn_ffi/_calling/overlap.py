"""Refusing calls that would write over what they are still to read."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._tensors.spec import TensorSpec

_MAX_WORK = 100_000


def check_overlap(executable: Executable, pointers: dict[str, int]) -> None:
    problem, specs = executable.request.problem, executable.inputs | executable.outputs
    first, written = next(iter(executable.outputs), ""), {*executable.outputs, *problem.updates()}
    for pair in _neighbours({name: (at, at + specs[name].nbytes) for name, at in pointers.items()}):
        name, other = sorted(pair, key=lambda each: (each not in written, each != first))
        is_same = pointers[name] == pointers[other] and specs[name] == specs[other]
        if name not in written or (is_same and name == first and other in problem.in_place):
            continue
        if is_same or _share_elements(pointers[name], specs[name], pointers[other], specs[other]):
            label = f"out ({name})" if name in executable.outputs else name
            raise ValueError(f"{label} is written, and must not overlap {other}")


def _neighbours(spans: dict[str, tuple[int, int]]) -> Iterator[tuple[str, str]]:
    """The pairs whose spans of addresses overlap."""
    reaching: list[str] = []
    for name, (start, end) in sorted(spans.items(), key=lambda item: item[1][0]):
        if start < end:
            reaching = [each for each in reaching if spans[each][1] > start]
            yield from ((each, name) for each in reaching)
            reaching.append(name)


def _share_elements(pointer: int, spec: TensorSpec, other_pointer: int, other: TensorSpec) -> bool:
    """Slices of one array may interleave without touching. NumPy can tell, and reads no data."""
    try:
        views = _outline(pointer, spec), _outline(other_pointer, other)
        return bool(np.shares_memory(*views, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _outline(pointer: int, spec: TensorSpec) -> Any:
    interface = {
        "version": 3,
        "data": (pointer, True),
        "shape": spec.shape,
        "strides": tuple(stride * spec.itemsize for stride in spec.strides),
        "typestr": f"u{spec.itemsize}",
    }
    # Not an array itself: a debugger that printed one would read GPU memory from the host.
    return SimpleNamespace(__array_interface__=interface)
