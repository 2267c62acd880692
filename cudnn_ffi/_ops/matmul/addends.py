"""A product by cuBLAS with a bias or a residual, in as few passes over the result as can be."""

from __future__ import annotations

from cudnn_ffi._arguments import INT32_MAX
from cudnn_ffi._ops.matmul.blas import (
    by_cublas,
    has_cublas,
    is_long_sum,
    is_readable,
    is_writable,
    takes_as_it_is,
)
from cudnn_ffi._planning.cublaslt_call import CublasLtCall
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.dtypes import compute_dtype
from cudnn_ffi._tensors.spec import is_dense
from cudnn_ffi._tensors.view import View

_LONGEST = 65535 * 32  # PyTorch keeps longer sides and strides from cuBLASLt before 12.1


def has_cublaslt(program: Program) -> bool:
    """Its heuristics need a real GPU."""
    return bool(program.target.handle and has_cublas(program) and program.target.cublas().lt)


def with_addends(
    program: Program, a: View, b: View, y: View, bias: View | None, residual: View | None
) -> None:
    """y = a @ b + bias + residual, for at least one of them."""
    if _in_one_kernel(program, a, b, y, bias, residual):
        return
    if bias and residual:
        by_cublas(program, a, b, y)
        program.map(lambda y, bias, residual: y + bias + residual, [y, bias, residual], [y])
    else:  # the sums start from it, so they are rounded only once
        (addend,) = filter(None, (bias, residual))
        by_cublas(program, a, b, move(program, addend, y), accumulates=True)


def _in_one_kernel(
    program: Program, a: View, b: View, y: View, bias: View | None, residual: View | None
) -> bool:
    """Whether cuBLASLt took it. It gets only a linear layer, whose arrays need no copy."""
    is_result_taken = y.dtype in (a.dtype, compute_dtype(a.dtype))
    if not (has_cublaslt(program) and takes_as_it_is(program, a.dtype) and is_result_taken):
        return False
    if is_long_sum(a):
        return False
    if residual and (residual.shape, residual.dtype) != (y.shape, y.dtype):
        return False
    left, right, result = _as_matrix(a), _as_matrix(b), _as_matrix(y, is_row_major=True)
    addend = residual and _as_matrix(residual, is_row_major=True)
    if not (left and right and result) or right.shape != b.shape[-2:] or (residual and not addend):
        return False
    if bias and not (is_dense(bias.spec) and bias.dtype == y.dtype):
        bias = move(program, bias, program.scratch(bias.shape, y.dtype))
    call = CublasLtCall(program, left, right, result, bias, addend)
    if call.has_kernel:
        program.add(call)
    return call.has_kernel


def _as_matrix(operand: View, is_row_major: bool = False) -> View | None:
    """With its batch among its rows, if cuBLASLt can read it so."""
    *rows, columns = range(operand.spec.ndim)
    matrix = operand.grouped([rows, [columns]])
    if not (matrix and is_readable(matrix)):
        return None
    if is_row_major and not (matrix.strides[1] == 1 and is_writable(matrix)):
        return None
    is_short = max(*matrix.shape, *matrix.strides) <= _LONGEST
    return matrix if is_short and matrix.spec.nbytes <= INT32_MAX else None
