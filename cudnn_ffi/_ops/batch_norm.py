"""Batch normalisation, optionally fused with a residual and an activation."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudnn_ffi import enums
from cudnn_ffi._arguments import flag, real
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.dtypes import compute_dtype
from cudnn_ffi._cuda.spec import TensorSpec, has_layout, like, preferred_layout
from cudnn_ffi._descriptors.activation import ActivationDescriptor
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._ops.core.kernels import Workspace
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.operation import Operation
from cudnn_ffi._ops.core.problem import (
    RESERVE,
    UNSIZED_RESERVE,
    Keywords,
    Problem,
    Route,
    check_dtype,
    check_spec,
)
from cudnn_ffi._ops.core.program import Program, unsupported
from cudnn_ffi._ops.epilogue import (
    DIFFERENTIABLE_FROM_RESULT,
    Epilogue,
    activation_name,
    before_activation,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_ROWS = 65535  # cuDNN's older kernels put the batch on a grid axis of this length


class _Staging:
    """Every batch norm as a spatial one of 4 axes. Per activation, each element is a channel."""

    def __init__(self, program: Program) -> None:
        self.program = program
        x, self.channels = program["x"].spec, program["scale"].spec.size
        is_spatial = program["scale"].spec.ndim == 1
        self.layout = preferred_layout(x) if is_spatial else "NCHW"
        pixels = x.size // (x.shape[0] * self.channels)
        width = x.shape[-1] if pixels > 1 else 1
        self.shape = x.shape[0], self.channels, pixels // width, width
        self.staged_layout = "NHWC" if pixels == 1 else self.layout

    def _flat(self, dense: Operand) -> Operand:
        strides = TensorSpec(self.shape, dense.dtype, layout=self.staged_layout).strides
        return dense.view(self.shape, strides)

    def data(self, operand: Operand) -> Operand:
        return self._flat(self.program.dense(operand, self.layout))

    def parameter(self, name: str) -> Operand | None:
        operand = self.program.get(name)
        return operand and self.program.dense(operand).reshape(1, self.channels, 1, 1)

    @contextlib.contextmanager
    def results(self, *names: str) -> Iterator[list[Any]]:
        """Stand-ins for the named outputs, or None for those that the problem lacks."""
        program, staged = self.program, []
        with contextlib.ExitStack() as stack:
            for name in names:
                operand = program.get(name)
                if operand and name in ("y", "dx", "dresidual"):
                    dense = stack.enter_context(program.dense_result(operand, self.layout))
                    operand = self._flat(dense)
                elif operand:
                    read = name.startswith("running")
                    dense = stack.enter_context(program.dense_result(operand, read=read))
                    operand = dense.reshape(1, self.channels, 1, 1)
                staged.append(operand)
            yield staged

    def fusion(self, activation: str | None, has_residual: bool) -> tuple[Any, Any, Any]:
        """The mode, operations and activation for cuDNN's fused calls, or give up on them."""
        self.program.library.require("batch_norm_ops")
        self.program.needs_trial = True  # the types that work depend on the release and the GPU
        is_last = has_layout(TensorSpec(self.shape, "int8", layout=self.staged_layout), "NHWC")
        if not is_last or self.channels % 4 or self.program["x"].dtype == "float64":
            unsupported("fused batch norm needs a multiple of 4 channels, last in memory")
        mode, ops = enums.BatchNormMode.SPATIAL_PERSISTENT, enums.BatchNormOps
        if activation is None and not has_residual:
            return mode, ops.BN, None
        if activation != "relu":
            unsupported("batch norm is fused only with relu")
        descriptor = ActivationDescriptor(activation, library=self.program.library)
        return mode, ops.BN_ADD_ACTIVATION if has_residual else ops.BN_ACTIVATION, descriptor

    def reserve_size(self, fusion: tuple[Any, Any, Any], x: Operand) -> int:
        return self.program.size("cudnnGetBatchNormalizationTrainingExReserveSpaceSize", *fusion, x)


@dataclass(frozen=True)
class BatchNorm(Problem):
    x: TensorSpec
    scale: TensorSpec
    bias: TensorSpec
    running_mean: TensorSpec | None
    running_var: TensorSpec | None
    residual: TensorSpec | None
    training: bool
    momentum: float
    eps: float
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        if not self.training:
            return {"y": like(self.x)}
        statistic = TensorSpec(self.scale.shape, self.scale.dtype)
        return {
            "y": like(self.x),
            "mean": statistic,
            "inv_std": statistic,
            RESERVE: UNSIZED_RESERVE,
        }

    def updates(self) -> tuple[str, ...]:
        return ("running_mean", "running_var") if self.training and self.running_mean else ()

    def routes(self) -> Sequence[Route]:
        separate = Route("legacy", self._separate, not (self.residual or self.activation))
        return [Route("legacy", self._fused), separate] if self.training else [separate]

    def _fused(self, program: Program) -> None:
        staging = _Staging(program)
        fusion = mode, ops, activation = staging.fusion(self.activation, bool(self.residual))
        x, scale, bias = staging.data(program["x"]), *map(staging.parameter, ("scale", "bias"))
        residual = staging.data(program["residual"]) if self.residual else None
        with staging.results("y", "running_mean", "running_var", "mean", "inv_std") as (y, *stats):
            workspace = program.size(
                "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize",
                *(mode, ops, x, residual, y, scale, activation),
            )
            reserve = program.reserve(staging.reserve_size(fusion, x))
            program.call(
                "cudnnBatchNormalizationForwardTrainingEx",
                *(mode, ops, 1.0, 0.0, x, residual, y, scale, bias),
                *(self.momentum, *stats[:2], self.eps, *stats[2:], activation),
                *(Workspace(workspace), reserve, reserve.spec.nbytes),
            )

    def _separate(self, program: Program) -> None:
        staging, mode = _Staging(program), enums.BatchNormMode.SPATIAL
        x, scale, bias = staging.data(program["x"]), *map(staging.parameter, ("scale", "bias"))
        with staging.results("y") as (y,):
            if self.training:
                with staging.results("running_mean", "running_var", "mean", "inv_std") as stats:
                    program.call(
                        "cudnnBatchNormalizationForwardTraining",
                        *(mode, 1.0, 0.0, x, y, scale, bias),
                        *(self.momentum, *stats[:2], self.eps, *stats[2:]),
                    )
            else:
                running = [staging.parameter(name) for name in ("running_mean", "running_var")]
                for x_part, y_part in program.batches(x, y, most=_MOST_ROWS):
                    program.call(
                        "cudnnBatchNormalizationForwardInference",
                        *(mode, 1.0, 0.0, x_part, y_part, scale, bias, *running, self.eps),
                    )
            residual = staging.data(program["residual"]) if self.residual else None
            Epilogue(None, residual, self.activation).apply(program, y)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        if not self.training or wrt.startswith("running"):
            raise ValueError(
                "batch_norm has gradients in training, for x, scale, bias and residual"
            )
        return BatchNormBackward(
            like(outputs["y"]),
            self.x,
            self.scale,
            self.bias,
            outputs["y"],
            outputs["mean"],
            outputs["inv_std"],
            outputs[RESERVE],
            bool(self.residual),
            self.eps,
            activation_name(self.activation, DIFFERENTIABLE_FROM_RESULT),
        )


@dataclass(frozen=True)
class BatchNormBackward(Problem):
    dy: TensorSpec
    x: TensorSpec
    scale: TensorSpec
    bias: TensorSpec
    y: TensorSpec
    mean: TensorSpec
    inv_std: TensorSpec
    reserve: TensorSpec
    residual: bool
    eps: float
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        parameter = TensorSpec(self.scale.shape, self.scale.dtype)
        gradients = {"dx": like(self.x), "dscale": parameter, "dbias": parameter}
        return gradients | ({"dresidual": like(self.x)} if self.residual else {})

    def routes(self) -> Sequence[Route]:
        separate = Route("legacy", self._separate, not (self.residual or self.activation))
        return [Route("legacy", self._fused), separate]

    def _fused(self, program: Program) -> None:
        staging = _Staging(program)
        fusion = mode, ops, activation = staging.fusion(self.activation, self.residual)
        x, y, dy = (staging.data(program[name]) for name in ("x", "y", "dy"))
        if self.reserve != TensorSpec(staging.reserve_size(fusion, x), "uint8"):
            unsupported("reserve is not that of the fused forward pass")
        scale, bias, *saved = map(staging.parameter, ("scale", "bias", "mean", "inv_std"))
        with staging.results("dresidual", "dx", "dscale", "dbias") as (dresidual, dx, *dparameters):
            tensors = x, y, dy, dresidual, dx, scale
            workspace = program.size(
                "cudnnGetBatchNormalizationBackwardExWorkspaceSize", mode, ops, *tensors, activation
            )
            program.call(
                "cudnnBatchNormalizationBackwardEx",
                *(mode, ops, 1.0, 0.0, 1.0, 0.0, *tensors, bias, *dparameters, self.eps, *saved),
                *(activation, Workspace(workspace), program[RESERVE], self.reserve.nbytes),
            )

    def _separate(self, program: Program) -> None:
        staging = _Staging(program)
        dy = before_activation(
            program, self.activation, program["dy"], program["y"], staging.layout
        )
        if self.residual:
            program.copy(dy, program["dresidual"])
        x, dy = staging.data(program["x"]), staging.data(dy)
        scale, *saved = map(staging.parameter, ("scale", "mean", "inv_std"))
        with staging.results("dx", "dscale", "dbias") as (dx, *dparameters):
            program.call(
                "cudnnBatchNormalizationBackward",
                *(enums.BatchNormMode.SPATIAL, 1.0, 0.0, 1.0, 0.0, x, dy, dx),
                *(scale, *dparameters, self.eps, *saved),
            )


def _check(x: TensorSpec, training: bool, **parameters: TensorSpec | None) -> None:
    """Check `x` and the per-channel or per-activation `parameters`, of which scale is the first."""
    check_dtype("x", x)
    if not 2 <= x.ndim <= 5:
        raise ValueError(f"x must have 2 to 5 axes (N, C, spatial), not shape {x.shape}")
    scale = parameters["scale"]
    shape: Shape = x.shape[1:] if scale and scale.ndim > 1 else x.shape[1:2]
    for name, spec in parameters.items():
        check_spec(name, spec, shape, compute_dtype(x.dtype))
    if training and x.size == math.prod(shape) > 0:
        raise ValueError(
            f"x of shape {x.shape} has one value per channel, too few for a variance in training"
        )


def _epsilon(eps: float) -> float:
    if not real("eps", eps) >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    return float(eps)


@Operation
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    residual: Array | None = None,
    activation: str | None = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """activation((x - mean) / sqrt(var + eps) * scale + bias + residual).

    `scale`, `bias` and the running statistics are float32 (float64 for float64 data), and have
    shape (C,), or `x.shape[1:]` to normalise each activation. In `training` the batch's statistics
    are used, the running ones are updated in place as in PyTorch, and the result is
    (y, mean, inv_std, reserve), which `batch_norm_backward` takes in that order.
    """
    training, momentum = flag("training", training), real("momentum", momentum)
    _check(x, training, scale=scale, bias=bias, running_mean=running_mean, running_var=running_var)
    check_spec("residual", residual, x.shape, x.dtype)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("give both running_mean and running_var; only training can do without")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be between 0 and 1, not {momentum}")
    return BatchNorm(
        *(x, scale, bias, running_mean, running_var, residual),
        *(training, momentum, _epsilon(eps), activation_name(activation)),
    )


@Operation
def batch_norm_backward(
    dy: Array,
    x: Array,
    scale: Array,
    bias: Array,
    y: Array,
    mean: Array,
    inv_std: Array,
    reserve: Array,
    *,
    eps: float = 1e-5,
    residual: bool = False,
    activation: str | None = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradients (dx, dscale, dbias) of `batch_norm` in training, then dresidual if `residual`.

    `y`, `mean`, `inv_std` and `reserve` are its results; `eps` and `activation` are as it had them.
    """
    _check(x, True, scale=scale, bias=bias, mean=mean, inv_std=inv_std)
    check_spec("dy", dy, x.shape, x.dtype)
    check_spec("y", y, x.shape, x.dtype)
    check_dtype("reserve", reserve, ["uint8"])
    return BatchNormBackward(
        *(dy, x, scale, bias, y, mean, inv_std, reserve),
        *(flag("residual", residual), _epsilon(eps)),
        activation_name(activation, DIFFERENTIABLE_FROM_RESULT),
    )
