"""The gradients of batch norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from cudnn_ffi import enums
from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._ops.epilogue import before_activation
from cudnn_ffi._ops.normalization.batch.channels import BY_GRAPH, BY_LEGACY_FUSION, Channels
from cudnn_ffi._planning.calls import Workspace
from cudnn_ffi._planning.problem import Problem
from cudnn_ffi._planning.program import Factor, Program, unsupported
from cudnn_ffi._planning.reserve import RESERVE, reserve_spec
from cudnn_ffi._planning.routes import Route, for_every_gpu
from cudnn_ffi._tensors.dtypes import Floats
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Scalar
from cudnn_ffi._tensors.view import View


@dataclass(frozen=True)
class BatchNormBackward(Problem, name="batch_norm_backward"):
    dy: TensorSpec
    x: TensorSpec
    scale: TensorSpec
    bias: TensorSpec
    y: TensorSpec
    mean: TensorSpec
    inv_std: TensorSpec
    reserve: TensorSpec
    residual_gradient: bool
    eps: Scalar
    activation: str | None

    def outputs(self) -> dict[str, TensorSpec]:
        parameter = like(self.scale)
        gradients = {"dx": like(self.x), "dscale": parameter, "dbias": parameter}
        return gradients | ({"dresidual": like(self.x)} if self.residual_gradient else {})

    def noise(self, name: str, normal: Floats) -> Floats:
        """A reserve has all its bits set, so every result of the forward pass is positive."""
        centre = {"scale": 1, "inv_std": 1, "bias": 12, "y": 0.5, "mean": 0}.get(name)
        return normal if centre is None else centre + normal / 16

    def routes(self) -> Sequence[Route]:
        return for_every_gpu(self._routes())

    def _routes(self) -> Sequence[Route]:
        is_bare = not (self.residual_gradient or self.activation)
        routes = [Route("fused", "legacy", self._fused)]
        if self.activation == "relu":
            routes.append(Route("fused", "graph", self._in_graph))
        return [
            *routes,
            Route(
                "separate",
                "legacy",
                partial(self._separate, _legacy_gradients),
                is_bare,
                plain=True,
            ),
            Route("separate", "graph", partial(self._separate, _graph_gradients), is_bare),
        ]

    @property
    def _eps(self) -> Factor:
        """`inv_std` has it already, so one on the GPU need not be read."""
        return 0.0 if isinstance(self.eps, TensorSpec) else self.eps

    def _in_graph(self, program: Program) -> None:
        staging, graph = Channels(program), Description()
        program.avoid("batch_norm_graph")
        mask, size = staging.mask()
        if self.reserve != reserve_spec(size, BY_GRAPH):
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
        staging = Channels(program)
        fusion = mode, ops, activation = staging.fusion(self.activation, self.residual_gradient)
        x, y, dy = (staging.data(program[name]) for name in ("x", "y", "dy"))
        if self.reserve != reserve_spec(size := staging.reserve_size(fusion, x), BY_LEGACY_FUSION):
            unsupported("reserve is not that of the fused forward pass")
        scale, bias, *saved = map(staging.parameter, ("scale", "bias", "mean", "inv_std"))
        with staging.results("dresidual", "dx", "dscale", "dbias") as (dresidual, dx, *dparameters):
            tensors = x, y, dy, dresidual, dx, scale
            workspace = program.size(
                "cudnnGetBatchNormalizationBackwardExWorkspaceSize", mode, ops, *tensors, activation
            )
            program.call(
                "cudnnBatchNormalizationBackwardEx",
                *(mode, ops, 1.0, 0.0, 1.0, 0.0, *tensors, bias, *dparameters, self._eps, *saved),
                *(activation, Workspace(workspace), program[RESERVE], size),
            )

    def _separate(self, method: Callable[..., None], program: Program) -> None:
        staging = Channels(program)
        dy = before_activation(
            program, self.activation, program["dy"], program["y"], staging.layout
        )
        if self.residual_gradient:
            program.copy(dy, program["dresidual"])
        x, dy = staging.data(program["x"]), staging.data(dy)
        parameters = list(map(staging.parameter, ("scale", "mean", "inv_std")))
        with staging.results("dx", "dscale", "dbias") as gradients:
            method(program, self._eps, x, dy, *parameters, *gradients)


def _legacy_gradients(program: Program, eps: Factor, *operands: View) -> None:
    x, dy, scale, mean, inv_std, dx, dscale, dbias = operands
    program.call(
        "cudnnBatchNormalizationBackward",
        *(enums.BatchNormMode.SPATIAL, 1.0, 0.0, 1.0, 0.0, x, dy, dx),
        *(scale, dscale, dbias, eps, mean, inv_std),
    )


def _graph_gradients(program: Program, eps: Factor, *operands: View) -> None:
    program.avoid("batch_norm_graph")
    graph = Description()
    _add_backward(graph, *map(graph.tensor, operands))
    program.execute(graph)


def _add_backward(graph: Description, *values: Value) -> None:
    names = "x", "dy", "scale", "mean", "inv_std", "dx", "dscale", "dbias"
    graph.norm_backward("BATCH_NORM", **dict(zip(names, values, strict=True)))
