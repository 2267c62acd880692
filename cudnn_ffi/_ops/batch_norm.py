"""Batch normalisation, optionally fused with a residual and an activation."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from cudnn_ffi import enums
from cudnn_ffi._arguments import flag, real
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.dtypes import compute_dtype
from cudnn_ffi._cuda.spec import TensorSpec, has_layout, like, preferred_layout
from cudnn_ffi._descriptors.activation import ActivationDescriptor
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._graph.description import Description, Value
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
    check_activation,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RUNNING = "running_mean", "running_var"
_MOST_ROWS = 65535  # cuDNN's older kernels put the batch on a grid axis of this length


class _Staging:
    """Every batch norm as a spatial one of 4 axes. Per activation, each element is a channel."""

    def __init__(self, program: Program, layout: str | None = None) -> None:
        self.program = program
        x, self.channels = program["x"].spec, program["scale"].spec.size
        is_spatial = program["scale"].spec.ndim == 1
        self.layout = (layout or preferred_layout(x)) if is_spatial else "NCHW"
        pixels = x.size // (x.shape[0] * self.channels)
        width = x.shape[-1] if pixels > 1 else 1
        self.shape = x.shape[0], self.channels, pixels // width, width
        self.staged_layout = "NHWC" if pixels == 1 else self.layout

    def _flat(self, dense: Operand) -> Operand:
        strides = TensorSpec(self.shape, dense.dtype, layout=self.staged_layout).strides
        return dense.view(self.shape, strides)

    def data(self, operand: Operand) -> Operand:
        return self._flat(self.program.dense(operand, self.layout))

    def _per_channel(self, dense: Operand) -> Operand:
        strides = TensorSpec((1, self.channels, 1, 1), "int8", layout=self.staged_layout).strides
        return dense.view((1, self.channels, 1, 1), strides)

    def parameter(self, name: str) -> Operand:
        return self._per_channel(self.program.dense(self.program[name]))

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
                    operand = self._per_channel(dense)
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

    def mask(self) -> tuple[Operand, int]:
        """The reserve as a graph has it, a bit for each positive result, and its size in bytes.

        That size is odd, which tells it from the legacy API's reserve.
        """
        spec = TensorSpec(self.shape, "bool", layout=self.staged_layout)
        return Operand(spec, RESERVE), -(-spec.size // 128) * 16 + 1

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
        return _RUNNING if self.training and self.running_mean else ()

    def routes(self) -> Sequence[Route]:
        # The legacy calls lead: they are slower, but need no compiling.
        is_bare = not (self.residual or self.activation)
        routes = [Route("legacy", self._fused)] if self.training else []
        routes += [Route("legacy", self._separate, is_bare), Route("graph", self._in_graph)]
        unfused = Route("graph", partial(self._in_graph, fused=False), fused=False)
        return routes if is_bare else [*routes, unfused]

    def _in_graph(self, program: Program, fused: bool = True) -> None:
        # Inference is a pointwise graph, whose engine broadcasts only over channels-last data.
        staging, graph = _Staging(program, None if self.training else "NHWC"), Description()
        x = graph.tensor(staging.data(program["x"]))
        scale, bias = (graph.tensor(staging.parameter(name)) for name in ("scale", "bias"))
        residual = staging.data(program["residual"]) if self.residual else None
        epilogue = Epilogue(None, residual, self.activation)
        written = "y", *self.updates(), *(("mean", "inv_std") if self.training else ())
        with staging.results(*written) as (y, *statistics):
            if self.training:
                normal = self._train(graph, x, scale, bias, statistics)
            else:
                mean, var = (graph.tensor(staging.parameter(name)) for name in _RUNNING)
                inv_std = graph.pointwise(
                    "RSQRT", graph.pointwise("ADD", var, graph.scalar(self.eps, 4))
                )
                normal = graph.pointwise("MUL", graph.pointwise("SUB", x, mean), inv_std)
                normal = graph.pointwise("ADD", graph.pointwise("MUL", normal, scale), bias)
            result = graph.store(epilogue.extend(graph, normal) if fused else normal, y)
            if fused and self.training and self.activation == "relu":
                mask, size = staging.mask()
                program.reserve(size)
                graph.store(graph.pointwise("CMP_GT", result, graph.scalar(0, 4)), mask)
            program.execute(graph)
            if not fused:
                epilogue.apply(program, y)

    def _train(
        self, graph: Description, x: Value, scale: Value, bias: Value, statistics: list[Operand]
    ) -> Value:
        *running, mean, inv_std = statistics
        places = {"mean_desc": mean, "inv_variance_desc": inv_std}
        for name, operand in zip(_RUNNING, running, strict=False):
            places |= {f"input_{name}_desc": operand, f"output_{name}_desc": operand}
        values = {name: graph.tensor(operand) for name, operand in places.items()}
        if running:
            values["exp_avg_factor_desc"] = graph.scalar(self.momentum, 4)
        return graph.norm("BATCH_NORM", x, scale, bias, self.eps, **values)

    def _fused(self, program: Program) -> None:
        staging = _Staging(program)
        fusion = mode, ops, activation = staging.fusion(self.activation, bool(self.residual))
        x, scale, bias = staging.data(program["x"]), *map(staging.parameter, ("scale", "bias"))
        residual = staging.data(program["residual"]) if self.residual else None
        with staging.results("y", *_RUNNING, "mean", "inv_std") as (y, *stats):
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
                with staging.results(*_RUNNING, "mean", "inv_std") as stats:
                    program.call(
                        "cudnnBatchNormalizationForwardTraining",
                        *(mode, 1.0, 0.0, x, y, scale, bias),
                        *(self.momentum, *stats[:2], self.eps, *stats[2:]),
                    )
            else:
                running = [staging.parameter(name) for name in _RUNNING]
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
        is_bare = not (self.residual or self.activation)
        return [
            Route("legacy", self._fused),
            *([Route("graph", self._in_graph)] if self.activation == "relu" else []),
            Route("legacy", partial(self._separate, _legacy_gradients), is_bare),
            Route("graph", partial(self._separate, _graph_gradients), is_bare),
        ]

    def _in_graph(self, program: Program) -> None:
        staging, graph = _Staging(program), Description()
        mask, size = staging.mask()
        if self.reserve != TensorSpec(size, "uint8"):
            unsupported("reserve is not that of the forward graph")
        x, dy = (graph.tensor(staging.data(program[name])) for name in ("x", "dy"))
        parameters = map(staging.parameter, ("scale", "mean", "inv_std"))
        with staging.results("dresidual", "dx", "dscale", "dbias") as (dresidual, *gradients):
            dy = graph.pointwise("MUL", dy, graph.tensor(mask), dtype=self.x.dtype)
            if dresidual:
                graph.store(dy, dresidual)
            _add_backward(graph, x, dy, *map(graph.tensor, (*parameters, *gradients)))
            program.execute(graph)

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

    def _separate(self, method: Callable[..., None], program: Program) -> None:
        staging = _Staging(program)
        dy = before_activation(
            program, self.activation, program["dy"], program["y"], staging.layout
        )
        if self.residual:
            program.copy(dy, program["dresidual"])
        x, dy = staging.data(program["x"]), staging.data(dy)
        parameters = list(map(staging.parameter, ("scale", "mean", "inv_std")))
        with staging.results("dx", "dscale", "dbias") as gradients:
            method(program, self.eps, x, dy, *parameters, *gradients)


def _legacy_gradients(program: Program, eps: float, *operands: Operand) -> None:
    x, dy, scale, mean, inv_std, dx, dscale, dbias = operands
    program.call(
        "cudnnBatchNormalizationBackward",
        *(enums.BatchNormMode.SPATIAL, 1.0, 0.0, 1.0, 0.0, x, dy, dx),
        *(scale, dscale, dbias, eps, mean, inv_std),
    )


def _graph_gradients(program: Program, eps: float, *operands: Operand) -> None:
    graph = Description()
    _add_backward(graph, *map(graph.tensor, operands))
    program.execute(graph)


def _add_backward(graph: Description, *values: Value) -> None:
    names = "xdesc dydesc scale_desc mean_desc inv_variance_desc dxdesc dscale_desc dbias_desc"
    tensors = dict(zip(names.split(), values, strict=True))
    graph.add("norm_backward", mode=enums.BackendNormMode.BATCH_NORM, **tensors)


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
    check_activation(activation := activation_name(activation), x.dtype)
    return BatchNorm(
        *(x, scale, bias, running_mean, running_var, residual),
        *(training, momentum, _epsilon(eps), activation),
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
