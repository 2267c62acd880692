"""Arithmetic on operands, from which element-wise operations and their gradients are built."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

from cudnn_ffi import enums
from cudnn_ffi._descriptors.activation import ActivationDescriptor
from cudnn_ffi._descriptors.arithmetic import OpTensorDescriptor
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Factor, Program
from cudnn_ffi._tensors.dtypes import compute_dtype
from cudnn_ffi._tensors.pieces import pieces
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Scalar, derived, on_gpu
from cudnn_ffi._tensors.view import View

Number = Factor | View  # on the GPU, a view of one element

_FAR_LEFT = 20.0


class Algebra:
    """Adds steps to a program. Inputs broadcast; results go to `out`, else to scratch memory.

    All operands have one rank.
    """

    def __init__(self, program: Program, model: TensorSpec) -> None:
        self.program = program
        self._model = model

    def __getitem__(self, name: str) -> View:
        return self.program[name].with_rank(self._model.ndim)

    def scratch(self, shape: Shape, dtype: str = "") -> View:
        """With its axes in the model's memory order."""
        spec = like(self._model, shape, dtype)
        return self.program.scratch((spec.size,), spec.dtype).view(shape, spec.strides)

    def number(self, name: str, scalar: Scalar) -> Number:
        """A problem's scalar. One on the GPU comes in the model's type."""
        if not isinstance(scalar, TensorSpec):
            return scalar
        ones = (1,) * self._model.ndim
        number = self.program[name].view(ones, ones)
        for dtype in (compute_dtype(self._model.dtype), self._model.dtype):
            if number.dtype != dtype:
                number = self.program.copy(number, self.scratch(ones, dtype))
        return number

    def applied(self, x: View, factor: Number) -> tuple[View, Factor]:
        """With a factor that is on the GPU multiplied in, since cuDNN reads them from the host."""
        return (self.op("mul", x, factor), 1.0) if isinstance(factor, View) else (x, factor)

    def times(self, number: Number, factor: float) -> Number:
        if isinstance(number, View):
            return self.scale(number, factor)
        return derived(operator.mul, number, factor)  # type: ignore[no-any-return]

    def op(
        self,
        op: str,
        a: View,
        b: View | None = None,
        alpha: Number = 1.0,
        beta: Number = 1.0,
        *,
        out: View | None = None,
        accumulate: bool = False,
        kind: type[OpTensorDescriptor] = OpTensorDescriptor,
    ) -> View:
        """op(alpha * a, beta * b)."""
        (a, alpha), (b, beta) = self.applied(a, alpha), self.applied(b or a, beta)
        out = out or self.scratch(tuple(map(max, a.shape, b.shape)))
        if a.shape != out.shape:  # cuDNN broadcasts only b, but every op commutes
            a, b, alpha, beta = b, a, beta, alpha
        if a.shape != out.shape:
            a = move(self.program, a, self.scratch(out.shape))
        descriptor = kind(op, out.dtype, library=self.program.library)
        for y, left, right in pieces(out, a, b):
            self.program.call(
                "cudnnOpTensor", descriptor, alpha, left, beta, right, float(accumulate), y
            )
        return out

    def scale(self, x: View, factor: Number, out: View | None = None) -> View:
        if isinstance(factor, View):
            return self.op("mul", x, factor, out=out)
        return self.program.copy(x, out or self.scratch(x.shape), factor)

    def constant(self, value: Number) -> View:
        return self.fill(self.scratch((1,) * self._model.ndim), value)

    def sigmoid(self, x: View, factor: float = 1.0) -> View:
        """factor * sigmoid(x), in place. `x` is from `scratch`."""
        descriptor = ActivationDescriptor("sigmoid", library=self.program.library)
        for (piece,) in pieces(x):
            self.program.call("cudnnActivationForward", descriptor, factor, piece, 0.0, piece)
        return x

    def exp(self, x: View, factor: float = 1.0) -> View:
        """factor * exp(x) in float32, for x up to about 0. Far to the left, a sigmoid is that."""
        shifted = self.op("add", x, self.constant(-_FAR_LEFT))
        return self.sigmoid(shifted, factor * math.exp(_FAR_LEFT))

    def exceeds(self, a: View, b: View) -> View:
        """1 where a > b, else 0. Both have the shape of the result."""
        return self._is_positive(self.op("add", a, b, beta=-1.0))

    def reaches(self, a: View, b: View) -> View:
        """1 where a >= b, else 0. NaN does not, so it is not just the opposite of `exceeds`."""
        sizes = self.op("add", self.op("mul", a, a), self.op("mul", b, b))
        is_number = self._is_positive(self.op("add", sizes, self.constant(1), out=sizes))
        return self.op("add", is_number, self.exceeds(b, a), beta=-1.0)

    def _is_positive(self, x: View) -> View:
        return self.where_positive(x, self.fill(self.scratch(x.shape), 1))

    def fill(self, out: View, value: Number) -> View:
        if isinstance(value, View):
            return self.op("mul", self.fill(out, 1), value, out=out)
        for (piece,) in pieces(out):
            self.program.fill(piece, value)
        return out

    def where_positive(self, test: View, x: View) -> View:
        """x where test > 0, else 0: the gradient of a ReLU. Both have the shape of the result."""
        relu = ActivationDescriptor("relu", library=self.program.library)
        out = self.scratch(x.shape)
        for dx, y, dy in pieces(out, self._like_scratch(test), self._like_scratch(x)):
            self.program.call("cudnnActivationBackward", relu, 1.0, y, dy, y, 0.0, dx)
        return out

    def times_sign(self, x: View, signed: View) -> View:
        negated = self.scale(signed, -1.0)
        positive, negative = (self.where_positive(test, x) for test in (signed, negated))
        return self.op("add", positive, negative, beta=-1.0)

    def over_root(self, x: View, square: View) -> View:
        """x / sqrt(square), both of one shape. Batch norm is cuDNN's one way to divide float64."""
        program, wide = self.program, compute_dtype(x.dtype)
        out, variance = self.scratch(x.shape), self.scratch(x.shape, wide)
        self.op("max", square, out=variance)  # a copy that can widen
        ones, zeros = (self.fill(self.scratch(x.shape, wide), value) for value in (1, 0))
        for y, source, scale, zero, var in pieces(
            out, self._like_scratch(x), ones, zeros, variance
        ):
            program.call(
                "cudnnBatchNormalizationForwardInference",
                *(enums.BatchNormMode.PER_ACTIVATION, 1.0, 0.0, source, y),
                *(scale, zero, zero, var, 0.0),
            )
        return out

    def divide(self, x: View, positive: View) -> View:
        return self.over_root(self.over_root(x, positive), positive)

    def _like_scratch(self, x: View) -> View:
        is_packed = x.spec == like(self._model, x.shape)
        return x if is_packed else self.scale(x, 1.0)


def blend(program: Program, x: View, y: View, factors: Mapping[str, Scalar]) -> None:
    """y = first factor * x + second factor * y, if there are such. They go by their names."""
    algebra = Algebra(program, like(y.spec, dtype=compute_dtype(y.dtype)))
    numbers: list[Any] = [algebra.number(name, each) for name, each in factors.items()]
    if on_gpu(*factors.values()):
        first, *second = (program.copy(o, algebra.scratch(y.shape)) for o in (x, y)[: len(numbers)])
        x = (
            algebra.op("add", first, *second, *numbers)
            if second
            else algebra.scale(first, *numbers)
        )
        numbers = []
    program.copy(x, y, *numbers)
