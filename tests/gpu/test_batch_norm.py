import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.support import (
    FLOATS,
    assert_close,
    functional,
    leaf,
    random,
    torch,
    with_alternatives,
)

OPS = [(False, None), (False, "relu"), (True, "relu"), (True, None), (True, "tanh")]

TYPES = [*((dtype, "legacy") for dtype in FLOATS), *((dtype, "graph") for dtype in FLOATS[:3])]
IN_GRAPH = pytest.mark.limited_by("batch_norm_graph")
TRAINING_TYPES = [pytest.param(*each, marks=[IN_GRAPH] * (each[1] == "graph")) for each in TYPES]


class Layer:
    """Random arrays for one batch norm, and their float64 twins."""

    def __init__(self, shape, dtype, layout, has_residual, per_activation=False):
        self.wide = "float64" if dtype == "float64" else "float32"
        each = shape[1:] if per_activation else shape[1:2]
        values = {"x": random(shape, dtype), "dy": random(shape, dtype, 1)}
        if has_residual:
            values["residual"] = random(shape, dtype, 2)
        self.gpu = {name: to_device(a, dtype, layout=layout) for name, a in values.items()}
        for seed, name in enumerate(("scale", "bias", "running_mean", "running_var")):
            values[name] = np.abs(random(each, self.wide, seed))
            self.gpu[name] = to_device(values[name], self.wide)
        self.host = {n: torch.tensor(a) if "running" in n else leaf(a) for n, a in values.items()}
        self.dy = self.gpu.pop("dy")

    def expected(self, training, activation):
        host, channels = self.host, self.host["scale"].numel()
        names = "running_mean", "running_var", "scale", "bias"
        x = host["x"].reshape(len(host["x"]), channels, -1)
        y = functional.batch_norm(x, *(host[n].view(-1) for n in names), training, 0.25, 1e-3)
        y = self.before_activation = y.view_as(host["x"]) + host.get("residual", 0)
        return getattr(functional, activation)(y) if activation else y

    def check_training(self, dtype, activation, api=None, backward_api=""):
        gpu, host = self.gpu, self.host
        plan = cudnn.batch_norm.plan(
            **gpu, training=True, momentum=0.25, eps=1e-3, activation=activation, api=api
        )
        forward, expected = plan(**gpu), self.expected(True, activation)
        assert_close(forward.y, expected, dtype)
        for name in ("running_mean", "running_var"):
            assert_close(gpu[name], host[name], self.wide)
        rows = host["x"].reshape(len(host["x"]), host["scale"].numel(), -1)
        inv_std = (rows.var((0, 2), unbiased=False) + 1e-3).rsqrt()
        assert_close(forward.inv_std, inv_std.view_as(host["scale"]), self.wide)

        if activation == "relu":  # rounding may put a value on the other side of the kink
            expected = self.before_activation * torch.tensor(forward.y.get() > 0)
        expected.backward(host["dy"])
        arguments = self.dy, gpu["x"], gpu["scale"], gpu["bias"], *forward
        keywords = {
            "eps": 1e-3,
            "activation": activation,
            "residual_gradient": "residual" in gpu,
            "api": api if backward_api == "" else backward_api,
        }
        for gradients in (
            cudnn.batch_norm_backward(*arguments, **keywords),
            plan.backward()(*arguments),
        ):
            for name, gradient in gradients._asdict().items():
                assert_close(gradient, host[name[1:]].grad, dtype)
        return plan


@pytest.mark.parametrize(("has_residual", "activation"), OPS)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("dtype", "api"), TRAINING_TYPES)
def test_training(dtype, layout, has_residual, activation, api):
    layer = Layer((6, 16, 5, 7), dtype, layout, has_residual)
    plan = layer.check_training(dtype, activation, api)
    can_fuse = layout == "NHWC" and dtype != "float64" and activation == "relu"
    if api == "legacy":
        assert plan.fused == plan.backward().fused == (can_fuse or not (has_residual or activation))
    elif activation == "relu":
        assert plan.fused == plan.backward().fused == (layout == "NHWC")
    assert ("separate calls" in plan.engine) != plan.fused


@pytest.mark.needs("graph_api")
@pytest.mark.limited_by("batch_norm_graph")
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_mask_whose_rows_end_inside_a_byte(layout):
    Layer((17, 108, 3, 1), "float32", layout, False).check_training("float32", "relu", "graph")


@pytest.mark.parametrize("per_activation", [False, True])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(9, 5), (9, 8), (9, 4, 6), (9, 3, 4, 5), (9, 12, 2, 3, 4)])
def test_ranks_and_modes(shape, dtype, layout, per_activation):
    Layer(shape, dtype, layout, True, per_activation).check_training(dtype, "relu")


@pytest.mark.needs("graph_api")
@pytest.mark.parametrize("per_activation", [False, True])
@pytest.mark.parametrize("shape", [(9, 8), (9, 8, 6), (9, 16, 2, 3, 4)])
@IN_GRAPH
def test_ranks_and_modes_in_a_graph(shape, per_activation):
    Layer(shape, "float16", "NHWC", True, per_activation).check_training("float16", "relu", "graph")


@pytest.mark.parametrize(("has_residual", "activation"), [(False, None), (True, "relu")])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("dtype", "api"), TYPES)
@pytest.mark.parametrize("shape", [(1, 8, 1, 1), (3, 8, 5, 4)])
def test_inference(shape, dtype, layout, has_residual, activation, api):
    layer = Layer(shape, dtype, layout, has_residual)
    y = cudnn.batch_norm(**layer.gpu, eps=1e-3, activation=activation, api=api)
    assert_close(y, layer.expected(False, activation), dtype)
    assert_close(layer.gpu["running_var"], layer.host["running_var"], layer.wide)


def test_a_batch_past_65535():
    layer = Layer((70000, 1, 2), "float32", "NCHW", False)
    assert_close(cudnn.batch_norm(**layer.gpu, eps=1e-3), layer.expected(False, None))
    layer.check_training("float32", None)


@pytest.mark.needs("graph_api")
@pytest.mark.parametrize("apis", [("graph", None), ("graph", "legacy"), ("legacy", "graph")])
@IN_GRAPH
def test_the_passes_may_use_different_apis(apis):
    layer = Layer((6, 16, 5, 7), "float16", "NHWC", True)
    layer.check_training("float16", "relu", *apis)


def test_the_residual_counts_in_gradients_that_leave_its_own_out():
    layer = Layer((6, 16, 5, 7), "float32", "NHWC", True)
    gpu, keywords = layer.gpu, {"eps": 1e-3, "activation": "relu"}
    layer.expected(True, "relu").backward(layer.host["dy"])
    fused = cudnn.batch_norm.plan(**gpu, training=True, api="legacy", **keywords)
    for plan in with_alternatives(fused):
        arguments = layer.dy, gpu["x"], gpu["scale"], gpu["bias"], *plan(**gpu)
        assert_close(cudnn.batch_norm_backward(*arguments, **keywords).dx, layer.host["x"].grad)
    assert fused.fused and not plan.fused


@pytest.mark.parametrize("api", ["legacy", pytest.param("graph", marks=IN_GRAPH)])
def test_training_without_running_statistics(api):
    layer = Layer((4, 8, 3, 3), "float16", "NHWC", False)
    arrays = (layer.gpu[name] for name in ("x", "scale", "bias"))
    result = cudnn.batch_norm(*arrays, training=True, eps=1e-3, activation="relu", api=api)
    assert_close(result.y, layer.expected(True, "relu"), "float16")


def test_tuning_leaves_running_statistics_alone():
    layer = Layer((4, 8, 3, 3), "float16", "NHWC", False)
    cudnn.batch_norm.plan(**layer.gpu, training=True, tune=True)
    assert_close(layer.gpu["running_mean"], layer.host["running_mean"], "float64")


@pytest.mark.parametrize("training", [False, True])
def test_the_gelu_of_float64_keeps_its_digits(training):
    x, ones = random((6, 8, 5, 5), "float64"), np.ones(8)
    arguments = x, ones * 2, ones, ones / 4, ones * 3
    results = cudnn.batch_norm(*map(to_device, arguments), training=training, activation="gelu")
    x, scale, bias, mean, variance = map(leaf, arguments)
    normal = functional.batch_norm(x, mean.detach(), variance.detach(), scale, bias, training)
    assert_close(results.y if training else results, functional.gelu(normal), "float64")
