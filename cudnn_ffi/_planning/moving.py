"""Steps that our own kernel runs: copies that flip, broadcast or convert, gathers and scatters."""

from __future__ import annotations

from collections.abc import Collection

from cudnn_ffi._planning.move_calls import Index, move_calls
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.view import View


def move(program: Program, source: View, target: View, flipped: Collection[int] = ()) -> View:
    """target = source, in the target's type and reversed along the `flipped` axes."""
    program.add(*move_calls(program.target, source, target, flipped=flipped))
    return target


def spread(program: Program, source: View, model: TensorSpec) -> View:
    """`source` in the shape and order of `model`, without gaps: itself if it is so."""
    source, spec = source.with_rank(model.ndim), like(model, dtype=source.dtype)
    if source.spec == spec:
        return source.view(spec.shape, spec.strides)
    return move(program, source, program.scratch_like(spec))


def gather(program: Program, source: View, target: View, index: Index) -> View:
    """target[..., i, ...] = source[..., positions[..., i, ...], ...]."""
    program.add(*move_calls(program.target, source, target, index))
    return target


def scatter_add(program: Program, source: View, target: View, index: Index) -> None:
    """The reverse of `gather`, onto float32 or float64. Equal positions add up in any order."""
    program.add(*move_calls(program.target, source, target, index, scatters=True, adds=True))


def scatter(program: Program, source: View, target: View, index: Index) -> None:
    """The reverse of `gather`, within one type. Of equal positions, any may win."""
    program.add(*move_calls(program.target, source, target, index, scatters=True))
