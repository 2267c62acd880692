"""Batch norm in training and inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from cudnn_ffi import enums
from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._ops.normalization.batch.backward import BatchNormBackward
from cudnn_ffi._ops.normalization.batch.channels import Channels
from cudnn_ffi._ops.separate.epilogue import DIFFERENTIABLE_FROM_RESULT, Epilogue, activation_name
from cudnn_ffi._planning.calls import Workspace
from cudnn_ffi._planning.problem import UNSIZED_RESERVE, Problem, Route
from cudnn_ffi._planning.program import RESERVE, Program
from cudnn_ffi._planning.staging import MOST_ROWS
from cudnn_ffi._tensors.dtypes import Floats
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.view import View

_RUNNING = "running_mean", "running_var"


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

    def noise(self, name: str, normal: Floats) -> Floats:
        return abs(normal) + 0.5 if name == "running_var" else normal

    def routes(self) -> Sequence[Route]:
        # The legacy calls lead: they are slower, but need no compiling.
        is_bare = not (self.residual or self.activation)
        routes = [Route("legacy", self._fused)] if self.training else []
        routes += [
            Route("legacy", self._separate, is_bare, plain=True),
            Route("graph", self._in_graph),
        ]
        unfused = Route("graph", partial(self._in_graph, fused=False), fused=False)
        return routes if is_bare else [*routes, unfused]

    def _in_graph(self, program: Program, fused: bool = True) -> None:
        # Inference is a pointwise graph, whose engine broadcasts only over channels-last data.
        staging, graph = Channels(program, None if self.training else "NHWC"), Description()
        has_mask = fused and self.training and self.activation == "relu"
        program.avoid("batch_norm_graph", self.training)
        program.avoid("batch_norm_mask", has_mask and staging.staged_layout == "NCHW")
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
                    "RSQRT", graph.pointwise("ADD", var, graph.scalar(self.eps, 4))
                )
                normal = graph.pointwise("MUL", graph.pointwise("SUB", x, mean), inv_std)
                normal = graph.pointwise("ADD", graph.pointwise("MUL", normal, scale), bias)
            result = graph.store(epilogue.extend(graph, normal) if fused else normal, y)
            if has_mask:
                mask, size = staging.mask()
                program.reserve(size)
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
            values["exp_avg_factor_desc"] = graph.scalar(self.momentum, 4)
        return graph.norm("BATCH_NORM", x, scale, bias, self.eps, **values)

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
            reserve = program.reserve(staging.reserve_size(fusion, x))
            program.call(
                "cudnnBatchNormalizationForwardTrainingEx",
                *(mode, ops, 1.0, 0.0, x, residual, y, scale, bias),
                *(self.momentum, *stats[:2], self.eps, *stats[2:], activation),
                *(Workspace(workspace), reserve, reserve.spec.nbytes),
            )

    def _separate(self, program: Program) -> None:
        staging, mode = Channels(program), enums.BatchNormMode.SPATIAL
        self._mark_unfused(program)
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
                for x_part, y_part in program.batches(x, y, most=MOST_ROWS):
                    program.call(
                        "cudnnBatchNormalizationForwardInference",
                        *(mode, 1.0, 0.0, x_part, y_part, scale, bias, *running, self.eps),
                    )
            residual = staging.data(program["residual"]) if self.residual else None
            Epilogue(None, residual, self.activation).apply(program, y)

    def _mark_unfused(self, program: Program) -> None:
        if self.training and self.residual and program.has_fault("batch_norm_forgets_residual"):
            program.reserve(2)  # a size that no fused pass has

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
