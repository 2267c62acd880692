"""The layers of real models that take several calls, and mixed types, against PyTorch."""

from functools import partial

import numpy as np
import pytest

import cudnn_ffi as cudnn
from tests.gpu.classic_support import check
from tests.gpu.support import FLOATS, assert_close, functional, leaf, random, torch

LAYOUTS = ["NCHW", "NHWC"]
ACTIVATIONS = "leaky_relu", "softplus", "hardsigmoid", "hardswish", "mish", "gelu_tanh", "silu"


def in_pytorch(mode):
    if mode == "gelu_tanh":
        return lambda x: functional.gelu(x, approximate="tanh")
    return getattr(functional, mode)


@pytest.mark.parametrize("api", [None, "legacy"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mode", ACTIVATIONS)
def test_activation(mode, dtype, api):
    values = {"x": random((2, 3, 5, 7), dtype) * 4}
    check("activation", in_pytorch(mode), values, dtype, mode=mode, api=api)


@pytest.mark.parametrize("mode", ACTIVATIONS)
def test_an_activation_is_exact_far_from_zero(mode):
    values = np.float32([-1e30, -200, -30, -15, 15, 30, 200, 1e30])
    y = cudnn.activation(cudnn.to_device(values), mode).get()
    np.testing.assert_allclose(y, in_pytorch(mode)(leaf(values)).detach(), 1e-4, 1e-20)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("slopes", [1, 6])
def test_prelu(slopes, layout):
    values = {"x": random((2, 6, 5, 3)), "weight": random(slopes)}
    check("prelu", functional.prelu, values, "float32", layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [1, 3, None])
def test_group_and_instance_norm(groups, dtype, layout):
    values = [random(shape, dtype, seed) for seed, shape in enumerate([(2, 12, 7, 5), 12, 12])]
    x, scale, bias = (cudnn.to_device(each, dtype, layout=layout) for each in values)
    host = list(map(leaf, values))
    expected = functional.silu(functional.group_norm(host[0], groups or 12, *host[1:]))
    expected.backward(leaf(dy := random(x.shape, dtype, 9)))
    name, leading = ("group_norm", (x, groups)) if groups else ("instance_norm", (x,))
    y, *saved = getattr(cudnn, name)(*leading, scale, bias, activation="silu", training=True)
    assert_close(y, expected, dtype)
    arguments = cudnn.to_device(dy, dtype, layout=layout), *leading, *saved, scale, bias
    gradients = getattr(cudnn, f"{name}_backward")(*arguments, activation="silu")
    for gradient, source in zip(gradients, host, strict=True):
        assert_close(gradient, source.grad, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(reduction, dtype, layout):
    values, classes = (
        random((3, 5, 6, 7), dtype),
        np.random.default_rng(0).integers(0, 5, (3, 6, 7)),
    )
    classes[0] = 255
    settings = {"ignore_index": 255, "reduction": reduction}
    expected = functional.cross_entropy(host := leaf(values), torch.tensor(classes), **settings)
    expected.sum().backward()
    arrays = cudnn.to_device(values, dtype, layout=layout), cudnn.to_device(classes)
    loss = cudnn.cross_entropy(*arrays, **settings)
    assert_close(loss, expected, "float64" if dtype == "float64" else "float32")
    gradient = cudnn.cross_entropy_backward(cudnn.fill(loss, 1), *arrays, **settings)
    assert_close(gradient, host.grad, dtype)


def test_a_label_that_is_no_class_gives_nan():
    logits, labels = cudnn.to_device(np.zeros((4, 2))), cudnn.to_device(np.array([1, 2, -1, -100]))
    losses = cudnn.cross_entropy(logits, labels, reduction="none").get()
    np.testing.assert_allclose(losses, [np.log(2), np.nan, np.nan, 0])


def test_a_long_sum_of_float16_fits_in_float32():
    ones = cudnn.to_device(np.ones(131_072, "float16"))
    assert cudnn.reduce(ones, "sum", out_dtype="float32").get() == 131_072


@pytest.mark.needs("bfloat16")
def test_a_float32_grid_leaves_a_large_bfloat16_image_as_it_is():
    values, theta = random((1, 1, 256, 256), "bfloat16"), np.eye(2, 3, dtype="float32")[None]
    grid = cudnn.affine_grid(cudnn.to_device(theta), 256)
    assert_close(cudnn.grid_sample(cudnn.to_device(values, "bfloat16"), grid), values, "bfloat16")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("dilation", [1, 2, (3, 2)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_max_pool_with_dilation_and_indices(ceil_mode, dilation, dtype, layout):
    values = random((2, 3, 12, 10), dtype)
    moves = {"stride": (2, 3), "padding": 1, "dilation": dilation, "ceil_mode": ceil_mode}
    theirs = partial(functional.max_pool2d, kernel_size=3, **moves)
    check("max_pool", theirs, {"x": values}, dtype, layout, window=3, **moves)
    values[0, 0] = -np.inf
    found = cudnn.max_pool(cudnn.to_device(values, dtype, layout=layout), 3, indices=True, **moves)
    assert (found.indices.get() == theirs(leaf(values), return_indices=True)[1].numpy()).all()


def test_the_index_of_a_window_with_nan_is_that_of_the_nan():
    x = cudnn.to_device(np.float32([1, np.nan, 5, 2, np.nan, 0]))
    assert cudnn.max_pool(x, 2, indices=True).indices.get().tolist() == [1, 2, 4]


@pytest.mark.parametrize("count_padding", [False, True])
@pytest.mark.parametrize("size", [(12, 10), (5, 3)])
def test_avg_pool_rounding_up(size, count_padding):
    moves = {"stride": (2, 3), "padding": 1, "ceil_mode": True}
    theirs = partial(functional.avg_pool2d, kernel_size=3, count_include_pad=count_padding, **moves)
    values = {"x": random((2, 3, *size))}
    check("avg_pool", theirs, values, window=3, count_padding=count_padding, **moves)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(2, 16, 1, 1), (16, 1, 1), (7, 4), ()])
def test_a_true_convolution_with_a_residual_that_broadcasts(shape, dtype, layout, api):
    values = [random(each, dtype) for each in ((2, 8, 9, 5), (16, 8, 3, 2), shape)]
    x, w, residual = host = list(map(leaf, values))
    expected = functional.conv2d(x, w.flip(2, 3)) + residual
    expected.backward(leaf(dy := random(expected.shape, dtype, 9)))
    x, w, residual, dy = (cudnn.to_device(each, dtype, layout=layout) for each in (*values, dy))
    plan = cudnn.conv.plan(x, w, residual=residual, mode="convolution", api=api)
    assert_close(plan(x, w, residual), expected, dtype)
    for name, others, source in zip(plan.inputs, ([w], [x], []), host, strict=True):
        assert_close(plan.backward(name)(dy, *others), source.grad, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(3, 16, 24), (16, 24), (3, 1, 24)])
def test_matmul_with_a_residual(shape, dtype):
    values = {"a": random((3, 16, 8), dtype), "b": random((8, 24), dtype) / 4}
    values["residual"] = random(shape, dtype, 1)
    check("matmul", lambda a, b, r: torch.tanh(a @ b + r), values, dtype, activation="tanh")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("width", [100, 1024])
def test_a_norm_of_a_sum(name, width, dtype):
    values = [random(shape, dtype, seed) for seed, shape in enumerate([(5, width)] * 3 + [width])]
    (x, residual, dy, scale), (a, b, da, weight) = (
        [cudnn.to_device(each, dtype) for each in values],
        map(leaf, values),
    )
    expected = getattr(functional, name)(a + b, [width], weight, eps=1e-5)
    expected.backward(da)
    y, *saved = getattr(cudnn, name)(x, scale, residual=residual, training=True)
    gradients = getattr(cudnn, f"{name}_backward")(dy, x, scale, *saved, residual=residual)
    for actual, wanted in ((y, expected), (gradients.dx, b.grad), (gradients.dscale, weight.grad)):
        assert_close(actual, wanted, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float32_weight_gradients_hold_what_float16_cannot(layout, api):
    ones = cudnn.to_device(np.ones((8, 8, 128, 128), "float16"), layout=layout)
    keywords = {"bias_gradient": True, "out_dtype": "float32", "api": api}
    for gradient in cudnn.conv_backward_weights(ones, ones, (8, 8, 1, 1), **keywords):
        assert (gradient.get() == 131_072).all()


def test_float32_products_hold_what_float16_cannot():
    rows = cudnn.to_device(np.ones((131_072, 8), "float16"))
    y = cudnn.matmul(rows.reshape(8, 131_072), rows, out_dtype="float32")
    b, bias = (cudnn.to_device(np.ones(shape, "float16")) for shape in ((8, 8), 8))
    da, *wide = cudnn.matmul_backward(rows, rows, b, bias, out_dtype="float32")
    assert da.get().dtype == "float16" and all((each.get() == 131_072).all() for each in (y, *wide))
