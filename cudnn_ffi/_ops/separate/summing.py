"""Sums of 16-bit rows as a product with ones, which is several times faster than reducing."""

from __future__ import annotations

from cudnn_ffi._backend.description import Description
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import MOST_ROWS
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.pieces import is_small, merged
from cudnn_ffi._tensors.spec import FULL_ALIGNMENT, VECTOR, TensorSpec, is_dense, like
from cudnn_ffi._tensors.view import View

_LEAST_SIZE = 1 << 14
_ROWS = range(32, 1 << 16)  # tensor cores truncate as they add, which more rows would show


def suits_product(x: TensorSpec, kept: Shape) -> bool:
    """Whether, in memory, summing `x` to the shape `kept` adds the rows of a stack of matrices."""
    if x.dtype not in HALVES or x.size < _LEAST_SIZE or x.alignment < FULL_ALIGNMENT:
        return False
    matrices, sums = _as_matrices(View(x, ""), View(like(x, kept), ""))
    *count, rows, width = matrices.shape
    fits = rows in _ROWS and width % VECTOR == 0 and count[0] <= MOST_ROWS
    return fits and sums.shape == (count[0], 1, width) and is_dense(x) and is_small(matrices)


def sum_by_product(program: Program, x: View, y: View, factor: float) -> None:
    program.library.require("matmul")
    wide = program.scratch_like(like(x.spec, y.shape, "float32"))
    matrices, sums = _as_matrices(x, wide)
    count, rows, _ = matrices.shape
    program.fill(ones := program.scratch((count, 1, rows), x.dtype), 1)
    graph = Description()
    graph.repays_compiling, program.is_suspect = False, True
    graph.store(graph.matmul(graph.tensor(ones), graph.tensor(matrices)), sums)
    program.execute(graph)
    program.copy(wide, y, factor)


def _as_matrices(x: View, sums: View) -> list[View]:
    return [each.with_rank(3).tidy() for each in merged(x, sums)]
