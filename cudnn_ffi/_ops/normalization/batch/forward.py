"""Batch norm in training and inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cudnn_ffi import enums
from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._kernels.expression import Expression, rsqrt
from cudnn_ffi._ops.epilogue import (
    DIFFERENTIABLE_FROM_RESULT,
    Epilogue,
    activation_name,
    relu_and_other,
)
from cudnn_ffi._ops.normalization.batch.backward import BatchNormBackward
from cudnn_ffi._ops.normalization.batch.channels import (
    BY_GRAPH,
    BY_LEGACY_FUSION,
    BY_SEPARATE_CALLS,
    Channels,
)
from cudnn_ffi._ops.normalization.batch.frozen import FrozenBackwardData, FrozenBackwardWeights
from cudnn_ffi._planning.calls import Workspace
from cudnn_ffi._planning.graph_rules import Pullback
from cudnn_ffi._planning.problem import Problem
from cudnn_ffi._planning.program import Program, on_host
from cudnn_ffi._planning.reserve import RESERVE, UNSIZED_RESERVE
from cudnn_ffi._planning.routes import Route, for_every_gpu
from cudnn_ffi._planning.staging import MOST_ROWS
from cudnn_ffi._tensors.dtypes import Floats
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Scalar, on_gpu
from cudnn_ffi._tensors.view import View

_RUNNING = "running_mean", "running_var"
_TINY = 1e-30


@dataclass(frozen=True)
class BatchNorm(Problem, name="batch_norm"):
    x: TensorSpec
    scale: TensorSpec
    bias: TensorSpec
    running_mean: TensorSpec | None
    running_var: TensorSpec | None
    residual: TensorSpec | None
    training: bool
    momentum: Scalar
    eps: Scalar
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        if not self.training:
            return {"y": like(self.x)}
        statistic = like(self.scale)
        return {
            "y": like(self.x),
            "mean": statistic,
            "inv_std": statistic,
            RESERVE: UNSIZED_RESERVE,
        }

    def updates(self) -> tuple[str, ...]:
        return _RUNNING if self.training and self.running_mean else ()

    def noise(self, name: str, normal: Floats) -> Floats:
        return abs(normal) + 0.5 if name == "running_var" else normal

    def routes(self) -> Sequence[Route]:
        return for_every_gpu(self._routes())

    def _routes(self) -> Sequence[Route]:
        if on_gpu(self.momentum, self.eps):
            return [Route("separate", "legacy", self._separate, fused=False, plain=True)]
        # The legacy calls lead: they are slower, but need no compiling.
        is_bare = not (self.residual or self.activation)
        routes = [Route("fused", "legacy", self._fused)] if self.training else []
        routes += [
            Route("separate", "legacy", self._separate, is_bare, plain=True),
            Route("fused", "graph", self._in_graph),
        ]
        unfused = Route("separate", "graph", partial(self._in_graph, fused=False), fused=False)
        return routes if is_bare else [*routes, unfused]

    def _in_graph(self, program: Program, fused: bool = True) -> None:
        # Inference is a pointwise graph, whose engine broadcasts only over channels-last data.
        staging, graph = Channels(program, None if self.training else "NHWC"), Description()
        has_mask = fused and self.training and self.activation == "relu"
        program.avoid("batch_norm_graph", self.training)
        x = graph.tensor(staging.data(program["x"]))
        scale, bias = (graph.tensor(staging.parameter(name)) for name in ("scale", "bias"))
        residual = staging.data(program["residual"]) if self.residual else None
        epilogue = Epilogue(None, residual, self.activation)
        written = "y", *self.updates(), *(("mean", "inv_std") if self.training else ())
        with staging.results(*written) as (y, *statistics):
            if self.training:
                if not self.updates() and program.has_fault("batch_norm_running"):
                    statistics = [staging.spare_parameter(), staging.spare_parameter(), *statistics]
                normal = self._train(graph, x, scale, bias, statistics)
            else:
                mean, var = (graph.tensor(staging.parameter(name)) for name in _RUNNING)
                inv_std = graph.pointwise(
                    "RSQRT", graph.pointwise("ADD", var, graph.scalar(on_host(self.eps), 4))
                )
                normal = graph.pointwise("MUL", graph.pointwise("SUB", x, mean), inv_std)
                normal = graph.pointwise("ADD", graph.pointwise("MUL", normal, scale), bias)
            result = graph.store(epilogue.extend(graph, normal) if fused else normal, y)
            if has_mask:
                mask, size = staging.mask()
                program.reserve(size, BY_GRAPH)
                graph.store(graph.pointwise("CMP_GT", result, graph.scalar(0, 4)), mask)
            program.execute(graph)
            if not fused:
                self._mark_unfused(program)
                epilogue.apply(program, y)

    def _train(
        self, graph: Description, x: Value, scale: Value, bias: Value, statistics: list[View]
    ) -> Value:
        *running, mean, inv_std = statistics
        places = {"mean_desc": mean, "inv_variance_desc": inv_std}
        for name, operand in zip(_RUNNING, running, strict=False):
            places |= {f"input_{name}_desc": operand, f"output_{name}_desc": operand}
        values = {name: graph.tensor(operand) for name, operand in places.items()}
        if running:
            values["exp_avg_factor_desc"] = graph.scalar(on_host(self.momentum), 4)
        return graph.norm("BATCH_NORM", x, scale, bias, on_host(self.eps), **values)

    def _fused(self, program: Program) -> None:
        staging = Channels(program)
        fusion = mode, ops, activation = staging.fusion(self.activation, bool(self.residual))
        x, scale, bias = staging.data(program["x"]), *map(staging.parameter, ("scale", "bias"))
        residual = staging.data(program["residual"]) if self.residual else None
        with staging.results("y", *_RUNNING, "mean", "inv_std") as (y, *stats):
            workspace = program.size(
                "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize",
                *(mode, ops, x, residual, y, scale, activation),
            )
            reserve = program.reserve(size := staging.reserve_size(fusion, x), BY_LEGACY_FUSION)
            program.call(
                "cudnnBatchNormalizationForwardTrainingEx",
                *(mode, ops, 1.0, 0.0, x, residual, y, scale, bias),
                *(on_host(self.momentum), *stats[:2], on_host(self.eps), *stats[2:], activation),
                *(Workspace(workspace), reserve, size),
            )

    def _separate(self, program: Program) -> None:
        staging, mode = Channels(program), enums.BatchNormMode.SPATIAL
        self._mark_unfused(program)
        x, scale, bias = staging.data(program["x"]), *map(staging.parameter, ("scale", "bias"))
        with staging.results("y") as (y,):
            normalise = partial(
                program.call,
                "cudnnBatchNormalizationForwardTraining",
                mode,
                1.0,
                0.0,
                x,
                y,
                scale,
                bias,
            )
            if self.training and not on_gpu(self.momentum, self.eps):
                with staging.results(*_RUNNING, "mean", "inv_std") as stats:
                    normalise(self.momentum, *stats[:2], self.eps, *stats[2:])
            else:
                statistics = self._statistics(staging, x, normalise)
                for x_part, y_part in program.batches(x, y, most=MOST_ROWS):
                    program.call(
                        "cudnnBatchNormalizationForwardInference",
                        *(mode, 1.0, 0.0, x_part, y_part, scale, bias, *statistics),
                    )
            residual = staging.data(program["residual"]) if self.residual else None
            Epilogue(None, residual, self.activation).apply(program, y)

    def _statistics(
        self, staging: Channels, x: View, normalise: Callable[..., None]
    ) -> Sequence[object]:
        """The mean, variance and eps to infer with. cuDNN reads no scalar from the GPU."""
        program, shape = staging.program, (1, staging.channels, 1, 1)
        dtype, eps = self.scale.dtype, program.scalar("eps", self.eps)
        if not self.training:
            mean, var = map(staging.parameter, _RUNNING)
            if not on_gpu(self.eps):
                return mean, var, self.eps
            total = program.scratch_like(var.spec)
            program.map(lambda var, eps: var + eps.astype(dtype), [var, eps], [total])
            return mean, total, 0.0
        mean, var = (program.scratch(shape, dtype) for _ in _RUNNING)
        for each in (mean, var):
            program.fill(each, 0)
        normalise(1.0, mean, var, _TINY, None, None)  # as running ones, they become the batch's

        def blended(old: Expression, new: Expression, momentum: Expression) -> Expression:
            return old + (new - old) * momentum.astype(dtype)

        def biased(var: Expression, unbias: Expression, eps: Expression) -> list[Expression]:
            total = var * unbias + eps.astype(dtype)
            return [total, rsqrt(total)]

        with staging.results(*_RUNNING, "mean", "inv_std") as (*running, saved_mean, inv_std):
            for old, new in zip(filter(None, running), (mean, var), strict=False):
                program.map(blended, [old, new, program.scalar("momentum", self.momentum)], [old])
            program.copy(mean, saved_mean)
            program.map(biased, [var, 1 - staging.channels / x.spec.size, eps], [var, inv_std])
        return mean, var, 0.0

    def _mark_unfused(self, program: Program) -> None:
        if self.training and self.residual and program.has_fault("batch_norm_forgets_residual"):
            program.reserve(0, BY_SEPARATE_CALLS)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        if wrt in _RUNNING:
            raise ValueError("batch_norm has gradients for x, scale, bias and residual")
        activation = activation_name(self.activation, DIFFERENTIABLE_FROM_RESULT)
        if not self.training:
            return self._frozen_backward(wrt, outputs["y"])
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
            activation,
        )

    def _frozen_backward(self, wrt: str, result: TensorSpec) -> Problem:
        mean, var, eps, activation = self.running_mean, self.running_var, self.eps, self.activation
        assert mean and var
        dy, y = like(result), result if activation else None
        if wrt in ("scale", "bias"):
            return FrozenBackwardWeights(dy, self.x, mean, var, y, eps, activation)
        return FrozenBackwardData(dy, self.scale, var, y, bool(self.residual), eps, activation)

    def gradients(self, at: Pullback, wanted: Sequence[str]) -> dict[str, Any]:
        """That of a residual alone needs none of the norm's."""
        if self.training and list(wanted) != ["residual"]:
            return super().gradients(at, wanted)
        bare = self.replace(residual=None, activation=None)
        found = {"residual": (dy := at.before(self.activation))}
        for name in wanted:
            if name not in found:
                found |= at.run(bare.backward(name, at.outputs), dy=dy)
        return found

    def adding(self, addend: TensorSpec) -> tuple[str, Problem] | None:
        fits = addend.shape == self.x.shape and not (self.residual or self.activation)
        return ("residual", self.replace(residual=addend)) if fits else None

    def activated(self, activation: str) -> Problem | None:
        return None if self.activation else self.replace(activation=activation)

    def for_gradients(self) -> tuple[Problem, str | None]:
        kept, other = relu_and_other(self.activation)
        return self.replace(activation=kept), other
