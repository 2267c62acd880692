"""Element-wise operands in the few ranks and sizes that cuDNN's calls take."""

from __future__ import annotations

from collections.abc import Iterator

from cudnn_ffi._tensors.spec import memory_order
from cudnn_ffi._tensors.view import View

_MIN_RANK, _MAX_RANK = 4, 5
_MOST_ELEMENTS = 2**30  # leaves room in 32-bit index arithmetic


def is_small(*operands: View) -> bool:
    """Whether cuDNN takes their rank and size as they are."""
    spans = (each.spec.nbytes // each.spec.itemsize for each in operands)
    return operands[0].spec.ndim <= _MAX_RANK and max(spans) <= _MOST_ELEMENTS


def merged(*operands: View) -> list[View]:
    """Views with as few axes as possible, in the memory order of the first operand.

    The others have its rank, and its size or 1 on each axis.
    """
    full = operands[0]
    shapes: list[list[int]] = [[] for _ in operands]
    strides: list[list[int]] = [[] for _ in operands]
    for axis in (axis for axis in memory_order(full.spec) if full.shape[axis] > 1):
        columns = [(operand.shape[axis], operand.strides[axis]) for operand in operands]
        rows = list(zip(shapes, strides, columns, strict=True))
        continues = all(
            shape and (shape[-1] == n == 1 or (min(shape[-1], n) > 1 and steps[-1] == n * step))
            for shape, steps, (n, step) in rows
        )
        for shape, steps, (n, step) in rows:
            if continues:
                shape[-1], steps[-1] = shape[-1] * n, step
            else:
                shape.append(n)
                steps.append(step)
    views = map(View.view, operands, shapes, strides)
    return [view.tidy() for view in views]


def pieces(*operands: View) -> Iterator[list[View]]:
    """`merged` operands of an element-wise call, cut until cuDNN can take their rank and size."""
    views = merged(*operands)
    shape = views[0].shape
    if is_small(*views):
        yield [view.with_rank(_MIN_RANK) for view in views]
        return
    axis = shape.index(min(shape)) if len(shape) > _MAX_RANK else 0
    half = 1 << ((shape[axis] - 1).bit_length() - 1)  # a power of two keeps the rest aligned
    for start, count in ((0, half), (half, shape[axis] - half)):
        yield from pieces(
            *(v.sliced(axis, start, count) if v.shape[axis] > 1 else v for v in views)
        )
