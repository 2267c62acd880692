"""Refusing calls that would write over what they are still to read."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._tensors.spec import TensorSpec

_MAX_WORK = 100_000


def check_overlap(executable: Executable, pointers: dict[str, int]) -> None:
    problem, specs = executable.request.problem, executable.inputs | executable.outputs
    spans = {name: (pointer, pointer + specs[name].nbytes) for name, pointer in pointers.items()}
    for index, written in enumerate((*executable.outputs, *problem.updates())):
        start, end = spans[written]
        for name, (other_start, other_end) in spans.items():
            if name == written or max(start, other_start) >= min(end, other_end):
                continue
            is_same = start == other_start and specs[name] == specs[written]
            if is_same and index == 0 and name in problem.in_place:
                continue
            if is_same or _share_elements(start, specs[written], other_start, specs[name]):
                label = f"out ({written})" if written in executable.outputs else written
                raise ValueError(f"{label} is written, and must not overlap {name}")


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
