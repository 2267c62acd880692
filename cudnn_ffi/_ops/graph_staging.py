"""Bringing operands into the forms that cuDNN's graph engines take."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence

from cudnn_ffi._planning.problem import Problem
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.spec import FULL_ALIGNMENT, TensorSpec
from cudnn_ffi._tensors.view import View

GRAPH_FLOATS = (*HALVES, "float32")  # the engines that are compiled at run time have no float64


def transposed(operand: View) -> View:
    """With the last two axes swapped."""
    *batch, rows, columns = range(operand.spec.ndim)
    return operand.permute((*batch, columns, rows))


def with_rank(operand: View, rank: int) -> View:
    """With leading axes of size 1, as broadcasting adds them."""
    return operand.unsqueeze(0, rank - operand.spec.ndim).tidy()


def merged(operand: View, groups: Sequence[Sequence[int]]) -> View | None:
    """A view in which each group of axes is one axis, if the strides allow it."""
    shape, strides = operand.shape, operand.strides
    runs = [[axis for axis in group if shape[axis] > 1] for group in groups]
    pairs = (pair for run in runs for pair in itertools.pairwise(run))
    if any(strides[outer] != strides[inner] * shape[inner] for outer, inner in pairs):
        return None
    sizes = [math.prod(shape[axis] for axis in run) for run in runs]
    return operand.view(sizes, [strides[run[-1]] if run else 1 for run in runs]).tidy()


def has_aligned_rows(spec: TensorSpec) -> bool:
    """Whether the last axis has no gaps, and each run of it starts at an aligned address."""
    *outer, last = (stride * spec.itemsize for stride in spec.strides)
    return last == spec.itemsize and not any(n % FULL_ALIGNMENT for n in (spec.alignment, *outer))


class Staging(contextlib.ExitStack):
    """Operands of one graph. Those of the wrong form are copied: results when the block ends."""

    def __init__(self, program: Program, problem: Problem) -> None:
        super().__init__()
        self.program = program
        self._results = problem.outputs()

    def dense(self, name: str, *shape: int) -> View:
        """An input or output without gaps, in any `shape` of its size."""
        program, operand = self.program, self.program[name]
        if name in self._results:
            return self.enter_context(program.dense_result(operand)).reshape(*shape)
        return program.dense(operand).reshape(*shape)

    def rows(self, name: str) -> View:
        """An input or output that `has_aligned_rows`."""
        operand = self.program[name].tidy()
        return operand if has_aligned_rows(operand.spec) else self.dense(name, *operand.shape)
