"""Any product of stacks of matrices as calls of cuBLAS, which have a single batch axis."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cudnn_ffi._arguments import INT32_MAX
from cudnn_ffi._loader import FeatureUnavailableError
from cudnn_ffi._planning.cublas_call import CublasCall, Matrices
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import FLOATS, compute_dtype
from cudnn_ffi._tensors.spec import TensorSpec, dense_strides, like
from cudnn_ffi._tensors.view import View

_MOST_MATRICES = 63 << 10  # of one call: some releases fail past 65,535
_BYTES_WORTH_A_CALL = 4 << 20  # smaller parts of a batch are copied together
_FIRST_WITH_BFLOAT16 = 80
_LONGEST_SUM = 1 << 18
_SHORTEST_PART, _LONGEST_PART = 1 << 10, 1 << 14
_SMALL_SIDE = 64  # a result with at most so many rows or columns gets the shortest parts

_Groups = Sequence[Sequence[int]]  # the axes that make up the batch, the rows and the columns


def require_cublas(program: Program) -> None:
    """Raise FeatureUnavailableError where there is none that serves."""
    cublas = program.target.cublas()
    if program.options.deterministic and not cublas.takes_workspace:
        raise FeatureUnavailableError(f"{cublas} is not deterministic across streams")


def has_cublas(program: Program) -> bool:
    try:
        require_cublas(program)
    except FeatureUnavailableError:
        return False
    return True


def takes_as_it_is(program: Program, dtype: str) -> bool:
    """Factors of other types are widened first."""
    if dtype == "bfloat16":
        return program.target.capability >= _FIRST_WITH_BFLOAT16
    return dtype in FLOATS


def is_readable(matrices: View) -> bool:
    """Whether their rows or their columns have no gaps."""
    return 1 in (*matrices.shape[-2:], *matrices.strides[-2:])


def is_writable(matrices: View) -> bool:
    """Not a single row or column with gaps: the fault "cublas_vector_gaps"."""
    long_strides = [matrices.strides[axis] for axis in (-2, -1) if matrices.shape[axis] > 1]
    return not long_strides or 1 in long_strides


def is_long_sum(a: View) -> bool:
    """Whether a product with this left factor has the fault "cublas_long_sums"."""
    return a.dtype != "float64" and a.shape[-1] > _LONGEST_SUM


def by_cublas(program: Program, a: View, b: View, c: View, accumulates: bool = False) -> None:
    """As `multiply`. If it `accumulates`, the product is added to `c` before it is rounded."""
    require_cublas(program)
    is_taken = a.dtype == b.dtype and takes_as_it_is(program, a.dtype)
    dtype = a.dtype if is_taken else compute_dtype(a.dtype)
    result_dtype = c.dtype if c.dtype == dtype else compute_dtype(dtype)
    rank = max(each.spec.ndim for each in (a, b, c))
    a, b, c = (each.with_rank(rank) for each in (a, b, c))
    with program.temporaries(), _result_as(program, c, result_dtype, accumulates) as result:
        a, b = (_converted(program, each, dtype) for each in (a, b))
        _in_stacks(program, a, b, result, accumulates)


def _converted(program: Program, operand: View, dtype: str, is_read: bool = True) -> View:
    if operand.dtype == dtype:
        return operand
    copy = program.scratch_like(like(operand.spec, dtype=dtype))
    return move(program, operand, copy) if is_read else copy


@contextlib.contextmanager
def _result_as(program: Program, c: View, dtype: str, is_read: bool) -> Iterator[View]:
    yield (result := _converted(program, c, dtype, is_read))
    if result != c:
        move(program, result, c)


def _in_stacks(program: Program, a: View, b: View, c: View, accumulates: bool) -> None:
    """Batch axes join the rows, the columns or the sum where they can. The rest make a stack."""

    def by_stride(axes: Iterable[int]) -> list[int]:
        return sorted(axes, key=lambda axis: -c.strides[axis])

    def joined(axis: int, owner: View, other: View) -> list[int]:
        group = by_stride([*(each for each in kept if other.shape[each] == 1), axis])
        return group if owner.grouped([group]) and c.grouped([group]) else [axis]

    *leading, rows, columns = range(c.spec.ndim)
    kept = [axis for axis in leading if c.shape[axis] > 1]
    summed = [axis for axis in leading if c.shape[axis] == 1]
    m, n = joined(rows, a, b), joined(columns, b, a)
    batch = by_stride(axis for axis in kept if axis not in (*m, *n))
    looped = _looped_axes([a, b, c], batch)
    stacked = batch[len(looped) :]
    for index in itertools.product(*(range(c.shape[axis]) for axis in looped)):
        left, right, result = (
            _at(each, dict(zip(looped, index, strict=True))) for each in (a, b, c)
        )
        with program.temporaries():
            left = _factor(program, left, [stacked, m, [*summed, columns]], c.shape)
            right = _factor(program, right, [stacked, [*summed, rows], n], c.shape)
            with _result(program, result, [stacked, m, n], accumulates) as result:
                lower = _in_parts if is_long_sum(left) else _in_blocks
                lower(program, left, right, result, accumulates)


def _looped_axes(operands: Sequence[View], batch: list[int]) -> list[int]:
    """Those of the batch that keep it from being one stack, if a call for each beats a copy."""
    shape, count = operands[-1].shape, 0
    while not all(_is_one_axis(each, batch[count:], shape) for each in operands):
        count += 1
    calls = math.prod(shape[axis] for axis in batch[:count])
    size = sum(each.spec.size * each.spec.itemsize for each in operands)
    return batch[:count] if size >= calls * _BYTES_WORTH_A_CALL else []


def _is_one_axis(operand: View, axes: Sequence[int], full_shape: Sequence[int]) -> bool:
    is_shared = all(operand.shape[axis] == 1 for axis in axes)
    is_full = all(operand.shape[axis] == full_shape[axis] for axis in axes)
    return is_shared or (is_full and operand.grouped([axes]) is not None)


def _at(operand: View, index: Mapping[int, int]) -> View:
    for axis, position in index.items():
        if operand.shape[axis] > 1:
            operand = operand.sliced(axis, position, 1)
    return operand


def _as_stack(operand: View, groups: _Groups, full_shape: Sequence[int]) -> View | None:
    stack = operand.grouped(groups) if _is_one_axis(operand, groups[0], full_shape) else None
    return stack if stack and is_readable(stack) else None


def _stand_in(program: Program, operand: View, groups: _Groups, shape: Sequence[int]) -> View:
    """Scratch memory that is a stack. Its matrices lie as the operand's do, for a quick copy."""
    batch, *sides = groups
    sides.sort(key=lambda side: -operand.strides[side[-1]])
    order = [*batch, *sides[0], *sides[1]]
    return program.scratch_like(
        TensorSpec(shape, operand.dtype, strides=dense_strides(shape, order))
    )


def _factor(program: Program, factor: View, groups: _Groups, full_shape: Sequence[int]) -> View:
    if stack := _as_stack(factor, groups, full_shape):
        return stack
    shape = list(factor.shape)
    if any(shape[axis] > 1 for axis in groups[0]):
        for axis in groups[0]:
            shape[axis] = full_shape[axis]
    stack = move(program, factor, _stand_in(program, factor, groups, shape)).grouped(groups)
    assert stack is not None
    return stack


@contextlib.contextmanager
def _result(program: Program, c: View, groups: _Groups, is_read: bool) -> Iterator[View]:
    if (stack := _as_stack(c, groups, c.shape)) and is_writable(stack):
        yield stack
        return
    stand_in = _stand_in(program, c, groups, c.shape)
    stack = (move(program, c, stand_in) if is_read else stand_in).grouped(groups)
    assert stack is not None
    yield stack
    move(program, stand_in, c)


def _in_parts(program: Program, a: View, b: View, c: View, accumulates: bool) -> None:
    """A long sum as a batch of short ones, which a reduction then adds up."""
    count, m, n = c.shape
    # Short parts keep the GPU busy when the result is small, but their sums need room.
    terms = min(_SHORTEST_PART * math.ceil(min(m, n) / _SMALL_SIDE), _LONGEST_PART)
    parts, rest = divmod(a.shape[2], terms)
    sums = program.scratch((count, parts, m, n), "float32")
    _in_stacks(program, _split(a, 2, terms), _split(b, 1, terms), sums, False)
    if rest:
        left, right = a.sliced(2, parts * terms, rest), b.sliced(1, parts * terms, rest)
        _in_stacks(program, left, right, sums.at(1, 0), True)
    total = c.unsqueeze(1)
    start = total if accumulates else 0.0
    program.reduce("sum", lambda part: part, [sums], [total], operator.add, [start])


def _split(stack: View, axis: int, terms: int) -> View:
    """The whole parts of `terms` along an axis, as a second batch axis."""
    first = stack.sliced(axis, 0, terms)
    (count, *sides), (step, *side_steps) = first.shape, first.strides
    parts, part_step = stack.shape[axis] // terms, terms * stack.strides[axis]
    return first.view((count, parts, *sides), (step, part_step, *side_steps))


def _in_blocks(program: Program, a: View, b: View, c: View, accumulates: bool) -> None:
    """Stacks are halved until 32 bits can index each matrix."""
    sides = (a, "mk"), (b, "kn"), (c, "mn")
    largest, names = max(sides, key=lambda pair: _reach(pair[0]))
    if _reach(largest) <= INT32_MAX:
        return _launch(program, a, b, c, accumulates)
    axis = max((1, 2), key=lambda axis: (largest.shape[axis] - 1) * largest.strides[axis])
    name, size = names[axis - 1], largest.shape[axis]
    half = 2 ** ((size - 1).bit_length() - 1)  # which keeps the second part aligned
    dtype = compute_dtype(c.dtype) if name == "k" else c.dtype  # a sum is rounded when it is whole
    with _result_as(program, c, dtype, accumulates) as sums:
        for start, count in ((0, half), (half, size - half)):
            left, right, result = (
                each.sliced(1 + own.index(name), start, count) if name in own else each
                for each, own in ((a, "mk"), (b, "kn"), (sums, "mn"))
            )
            _in_blocks(program, left, right, result, accumulates or (name == "k" and start > 0))


def _reach(stack: View) -> int:
    """The elements from the start of a matrix to its end."""
    return stack.at(0, 0).spec.nbytes // stack.spec.itemsize


def _launch(program: Program, a: View, b: View, c: View, accumulates: bool) -> None:
    def starting(start: int, stack: View) -> Matrices:
        is_shared = stack.shape[0] == 1
        return (
            Matrices(stack.at(0, 0))
            if is_shared
            else Matrices(stack.at(0, start), stack.strides[0])
        )

    assert a.shape[2] == b.shape[1]
    for start in range(0, c.shape[0], _MOST_MATRICES):
        operands = [starting(start, each) for each in (a, b, c)]
        count = min(_MOST_MATRICES, c.shape[0] - start)
        program.add(CublasCall(program, operands, count, accumulates))
