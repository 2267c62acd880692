"""Normalising each element by its neighbours: across channels, or in space."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cudnn_ffi import enums
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._descriptors.lrn import LRNDescriptor, Neighbourhood
from cudnn_ffi._descriptors.pooling import PoolingDescriptor
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._planning.problem import Problem, check_dtype
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import BFLOAT16, MOST_ROWS, check_like, staged
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.view import View


def _descriptor(program: Program, settings: Neighbourhood) -> LRNDescriptor:
    return LRNDescriptor(**settings._asdict(), library=program.library)


class _AcrossChannels(Algebra):
    """Local response norm without cuDNN's window, which has the fault "running_sum".

    Operands are (N, 1, C, pixels), so that pooling can add up each window afresh.
    """

    def __init__(self, program: Program, settings: Neighbourhood) -> None:
        n, channels, *spatial = program["x"].with_rank(2).shape
        self._shape = n, 1, channels, math.prod(spatial)
        super().__init__(program, TensorSpec(self._shape, program["x"].dtype))
        self._settings, self.x = settings, self.flat(program.dense(program["x"]))
        squares = self.window_means(self.op("mul", self.x, self.x), ahead=True)
        # Pairs of channels: a number whose square is lost beside 1, and the root of the mean.
        self._tiny = 2.0 ** (-30 if squares.dtype == "float64" else -15)
        self._pairs = self.fill(self.scratch((n, 2, *self._shape[2:])), self._tiny)
        self.op("sqrt", squares, alpha=settings.alpha / settings.k, out=self._pairs.sliced(1, 1, 1))

    def flat(self, dense: View) -> View:
        return dense.reshape(*self._shape)

    def window_means(self, x: View, ahead: bool) -> View:
        """An even window reaches further `ahead`, or else further back."""
        program, window, (n, _, channels, pixels) = self.program, self._settings.window, self._shape
        extra = 1 - window % 2
        pooling = PoolingDescriptor(
            "avg", (window, 1), stride=1, padding=(window // 2, 0), library=program.library
        )
        means = self.scratch((n, 1, channels + extra, pixels))
        for source, result in program.batches(x, means, most=MOST_ROWS):
            program.call("cudnnPoolingForward", pooling, 1.0, source, 0.0, result)
        return means.sliced(2, extra * ahead, channels)

    def inverse_power(self, exponent: float) -> View:
        """The divisor to the power of -exponent: the norm of a pair's first."""
        program, pairs = self.program, self._pairs
        power = LRNDescriptor(2, alpha=2, beta=exponent, k=1, library=program.library)
        result, mode = self.scratch(pairs.shape), enums.LRNMode.CROSS_CHANNEL_DIM1
        factor = self._settings.k**-exponent / self._tiny
        flat = (
            each.reshape(each.shape[0], 2, 1, math.prod(each.shape[2:])) for each in (pairs, result)
        )
        for source, part in program.batches(*flat, most=MOST_ROWS):
            program.call("cudnnLRNCrossChannelForward", power, mode, factor, source, 0.0, part)
        return result.sliced(1, 0, 1)


@dataclass(frozen=True)
class LocalResponseNorm(Problem, name="local_response_norm"):
    x: TensorSpec
    settings: Neighbourhood

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def legacy(self, program: Program) -> None:
        with program.widened(), program.dense_result(program["y"]) as y:
            norm = _AcrossChannels(program, self.settings)
            norm.op("mul", norm.x, norm.inverse_power(self.settings.beta), out=norm.flat(y))

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return LocalResponseNormBackward(like(outputs["y"]), self.x, outputs["y"], self.settings)


@dataclass(frozen=True)
class LocalResponseNormBackward(Problem, name="local_response_norm_backward"):
    dy: TensorSpec
    x: TensorSpec
    y: TensorSpec
    settings: Neighbourhood

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x)}

    def legacy(self, program: Program) -> None:
        _, alpha, beta, _ = self.settings
        with program.widened(), program.dense_result(program["dx"]) as dx:
            norm = _AcrossChannels(program, self.settings)
            dx, dy = norm.flat(dx), norm.flat(program.dense(program["dy"]))
            norm.op("mul", dy, norm.inverse_power(beta), out=dx)
            shares = norm.op("mul", norm.op("mul", dx, norm.x), norm.inverse_power(1))
            means = norm.window_means(shares, ahead=False)
            norm.op("mul", norm.x, means, alpha=-2 * alpha * beta, out=dx, accumulate=True)


def _in_space(
    program: Program, function: str, settings: Neighbourhood, inputs: str, outputs: str
) -> None:
    if program["x"].spec.ndim == 1:  # cuDNN still divides by the area of a square
        settings = settings._replace(alpha=settings.alpha * settings.window)
    descriptor, mode = _descriptor(program, settings), enums.DivNormMode.PRECOMPUTED_MEANS
    count = len(inputs.split())
    narrow = HALVES if program.has_fault("divisive_temporaries") else BFLOAT16
    with staged(program, inputs, outputs, widen=narrow) as operands:
        temporaries = [program.scratch(operands[0].shape, operands[0].dtype) for _ in range(2)]
        full = (operand and operand.with_rank(4) for operand in (*temporaries, *operands))
        for first, second, *part in program.batches(*full, most=MOST_ROWS):
            sources, results = part[:count], part[count:]
            program.call(function, descriptor, mode, 1.0, *sources, first, second, 0.0, *results)


@dataclass(frozen=True)
class DivisiveNorm(Problem, name="divisive_norm"):
    x: TensorSpec
    means: TensorSpec | None
    settings: Neighbourhood

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x)}

    def legacy(self, program: Program) -> None:
        _in_space(program, "cudnnDivisiveNormalizationForward", self.settings, "x means", "y")

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        return DivisiveNormBackward(like(outputs["y"]), self.x, self.means, self.settings)


@dataclass(frozen=True)
class DivisiveNormBackward(Problem, name="divisive_norm_backward"):
    dy: TensorSpec
    x: TensorSpec
    means: TensorSpec | None
    settings: Neighbourhood

    def __post_init__(self) -> None:
        if (window := self.settings.window) % 2 == 0:  # the fault "even_divisive_window"
            raise ValueError(f"window must be odd, not {window}: else cuDNN's gradient is wrong")

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x)} | ({"dmeans": like(self.means)} if self.means else {})

    def legacy(self, program: Program) -> None:
        function = "cudnnDivisiveNormalizationBackward"
        _in_space(program, function, self.settings, "x means dy", "dx dmeans")


def _check_channels(x: TensorSpec, **others: TensorSpec) -> None:
    check_dtype("x", x)
    if not x.ndim:
        raise ValueError("x must be (N, C, ...) or (C,), not a single number")
    check_like(x, **others)


def _check_space(x: TensorSpec, **others: TensorSpec | None) -> None:
    check_dtype("x", x)
    if not 1 <= x.ndim <= 5:
        raise ValueError(f"x must have 1 to 5 axes, not shape {x.shape}")
    check_like(x, **others)


@Operation
def local_response_norm(
    x: TensorSpec, window: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Problem:
    """x / (k + alpha * mean of x**2 over `window` channels) ** beta, for (N, C, ...) or (C,).

    Channels past either end count as zeros. An even window reaches further ahead than back.
    """
    _check_channels(x)
    return LocalResponseNorm(x, Neighbourhood.parse(window, alpha, beta, k))


@Operation
def local_response_norm_backward(
    dy: TensorSpec,
    x: TensorSpec,
    y: TensorSpec,
    window: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
) -> Problem:
    """The gradient of `local_response_norm`, whose result was `y`."""
    _check_channels(x, dy=dy, y=y)
    return LocalResponseNormBackward(dy, x, y, Neighbourhood.parse(window, alpha, beta, k))


@Operation
def divisive_norm(
    x: TensorSpec,
    window: int,
    *,
    means: TensorSpec | None = None,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
) -> Problem:
    """x / (k + alpha * mean of (neighbour - means)**2 over a square window) ** beta.

    The window covers the last two axes, or three if `x` has five. `means` defaults to zeros.
    """
    _check_space(x, means=means)
    return DivisiveNorm(x, means, Neighbourhood.parse(window, alpha, beta, k))


@Operation.giving("dx", means="dmeans")
def divisive_norm_backward(
    dy: TensorSpec,
    x: TensorSpec,
    window: int,
    *,
    means: TensorSpec | None = None,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
) -> Problem:
    """The gradient of `divisive_norm`: dx, or (dx, dmeans) with `means`. `window` must be odd."""
    _check_space(x, dy=dy, means=means)
    return DivisiveNormBackward(dy, x, means, Neighbourhood.parse(window, alpha, beta, k))
