"""Unusual but valid input: other orders in memory, long sums, far points, frozen statistics."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from cudnn_ffi._verify.families import windows
from cudnn_ffi._verify.tape import Tensor, gradients
from tests.gpu.support import FLOATS, assert_close, cupy, random
from tests.gpu.test_arrays import to_pycuda

X, W = random((2, 4, 5, 6)), random((3, 4, 2, 2))


def test_a_convolution_of_a_fortran_ordered_pycuda_array():
    values = np.asfortranarray(random((1, 1, 2, 3)), "float32")
    x = to_pycuda(values)
    y = cudnn.conv(x, to_pycuda(np.ones((1, 1, 1, 1), "float32")))
    assert y.strides[2:] == x.strides[2:] == (4, 8) and y.flags.f_contiguous
    assert_close(y, values)


def fused_conv(x, w):
    graph = cudnn.Graph()
    y = graph.pointwise("tanh", cudnn.conv(graph.input("x", x), graph.input("w", w)))
    return graph.plan(y)(x, w)


ORDERED = {
    "conv": (cudnn.conv, X, W),
    "conv of one channel": (cudnn.conv, X[:1, :1], W[:, :1]),
    "conv_transpose": (cudnn.conv_transpose, X[:, :3], W),
    "conv_backward_weights": (lambda dy, x: cudnn.conv_backward_weights(dy, x, (4, 4, 1, 1)), X, X),
    "graph": (fused_conv, X, W),
    "layer_norm": (lambda x, scale: cudnn.layer_norm(x, scale, training=True), X, X[0, 0]),
    "group_norm": (lambda x: cudnn.group_norm(x, 2, training=True), X),
    "matmul": (cudnn.matmul, X[0, 0], X[1, 1].T),
    "reduce": (lambda x: cudnn.reduce(x, "max", 1, indices=True), X),
    "transform": (lambda x: cudnn.transform(x, pad_before=1), X),
    "affine_grid": (lambda theta: cudnn.affine_grid(theta, (3, 4)), X[:, :2, :3, 0]),
}


@pytest.mark.parametrize("name", ORDERED)
def test_fortran_order_is_kept_and_changes_no_value(name):
    function, *arrays = ORDERED[name]
    usual, found = (
        function(*(cupy.asarray(np.array(each, "float32", order=order)) for each in arrays))
        for order in "CF"
    )
    pairs = zip(usual, found, strict=True) if isinstance(found, tuple) else [(usual, found)]
    for expected, result in pairs:
        assert result.flags.f_contiguous
        assert_close(result, expected, by_rows=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((2, 1, 128, 128, 128), "float32", "NCHW"),
        ((4, 3, 512, 512), "float32", "NHWC"),
        ((3, 2, 100_003), "float64", "NCHW"),
        ((4, 8, 200, 200), "float16", "NHWC"),
        ((4, 8, 200, 200), "bfloat16", "NCHW"),
    ],
)
def test_a_long_bias_gradient(shape, dtype, layout):
    dy = to_device(np.full(shape, 0.1), dtype, layout=layout)
    total = np.full(shape[1], float(dy.get().flat[0]) * np.prod(shape) / shape[1])
    assert_close(dbias := cudnn.conv_backward_bias(dy), total, dtype)
    assert_close(cudnn.conv_backward_bias(dy, accumulate=True, out=dbias), 2 * total, dtype)
    if dtype != "float64":
        assert_close(cudnn.conv_backward_bias(dy, out_dtype="float32"), total)
    w_shape = shape[1], shape[1], *[1] * (len(shape) - 2)
    both = cudnn.conv_backward_weights(dy, dy, w_shape, bias_gradient=True)
    assert_close(both.dbias, total, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [
        ((2, 1, 128, 128, 128), 128, 128),
        ((1, 2, 1_000_000), 1_000_000, 1),
        ((1, 2, 200_010), 200_000, 5),
        ((2, 3, 520, 520), 512, 4),
    ],
)
def test_the_mean_of_a_long_window(dtype, shape, window, stride):
    y = cudnn.avg_pool(to_device(np.full(shape, 0.1), dtype), window, stride=stride)
    assert_close(y, np.full(y.shape, 0.1), dtype)


@pytest.mark.parametrize("count_padding", [True, False])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_long_windows_lie_where_short_ones_do(layout, count_padding):
    x = abs(random((2, 3, 80, 90)))
    moves = {"window": (33, 35), "stride": (9, 40), "padding": (2, 3)}
    y = cudnn.avg_pool(to_device(x, "float32", layout=layout), **moves, count_padding=count_padding)
    assert_close(y, windows.pooled(Tensor(x), False, **moves, count_padding=count_padding).data)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [(2, 2), (5, 9)])
def test_grid_points_far_outside_sample_zeros_and_have_no_gradient(dtype, size):
    far = [1e20, -1e20, 3e38, 3e9, np.inf, -np.inf]
    points = [(0.375, -0.125), *(p for n in far for p in ((n, 0.25), (0.25, n), (n, -n)))]
    grid = np.reshape(points, (1, 1, -1, 2))
    x, dy = Tensor(random((1, 3, *size), dtype)), Tensor(random((1, 3, 1, len(points)), dtype))
    y = windows.sampled(x, near := Tensor(grid.clip(-100, 100)))
    wide = "float64" if dtype == "float64" else "float32"
    arrays = to_device(x.data, dtype), to_device(grid, wide)
    found = cudnn.grid_sample(*arrays)
    dx, dgrid = cudnn.grid_sample_backward(to_device(dy.data, dtype), *arrays)
    assert not found.get()[..., 1:].any() and not dgrid.get()[:, :, 1:].any()
    expected = y.data, *gradients([(y, dy)], x, near)
    for result, right in zip((found, dx, dgrid), expected, strict=True):
        assert_close(result, right, dtype, by_rows=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "each", "layout"),
    [((4, 8, 5, 6), 1, "NHWC"), ((3, 5, 70, 70), 1, "NCHW"), ((9, 3, 4), 2, "NCHW")],
)
def test_the_gradients_of_batch_norm_in_inference(dtype, shape, each, layout):
    wide, own = "float64" if dtype == "float64" else "float32", shape[1 : 1 + each]
    x, dy = (abs(random(shape, dtype, seed)) for seed in range(2))
    scale, bias, mean, var = (abs(random(own, wide, seed)) for seed in range(4))
    at = {"x": to_device(x, dtype, layout=layout), "scale": to_device(scale, wide)}
    at |= {"bias": to_device(bias, wide), "running_mean": to_device(-mean, wide)}
    at["running_var"] = to_device(var, wide)
    plan = cudnn.batch_norm.plan(**at, eps=0.25)
    at["dy"] = to_device(dy, dtype, layout=layout)
    data, weights = plan.backward("x"), plan.backward("bias")
    dx, (dscale, dbias) = (p(**{n: at[n] for n in p.inputs}) for p in (data, weights))
    axes = 0, *range(1 + each, len(shape))
    scale, mean, var = (np.expand_dims(values, axes) for values in (scale, mean, var))
    assert_close(dx, dy * scale / np.sqrt(var + 0.25), dtype, by_rows=False)
    assert_close(dscale, (dy * (x + mean) / np.sqrt(var + 0.25)).sum(axes), wide)
    assert_close(dbias, dy.sum(axes), wide)


@pytest.mark.parametrize("wanted", ["w", "xw"])
def test_gradients_through_a_frozen_layer_and_its_addend(wanted):
    scale, bias, mean, var = (abs(random(4, seed=seed)) + 0.5 for seed in range(4))
    graph, arrays = cudnn.Graph(), {"x": to_device(X, "float32"), "w": to_device(-X, "float32")}
    at = {name: graph.input(name, array) for name, array in arrays.items()}
    constants = (graph.constant(each, "float32") for each in (scale, bias, mean, var))
    loss = cudnn.reduce(cudnn.batch_norm(at["x"], *constants, eps=0.25) + at["w"], "sum")
    found = graph.gradients(loss, [at[name] for name in wanted])
    outputs = {f"d{name}": each for name, each in zip(wanted, found, strict=True)}
    results = graph.plan({"loss": loss} | outputs)(**arrays)
    assert_close(results.dw, np.ones(X.shape))
    if "x" in wanted:
        gain = (scale / np.sqrt(var + 0.25)).reshape(4, 1, 1)
        assert_close(results.dx, np.broadcast_to(gain, X.shape))


def test_a_long_chain_of_scalars():
    graph, x = cudnn.Graph(), to_device(X, "float32")
    number = graph.scalar("first")
    for _ in range(1000):
        number = number + 1
    assert_close(graph.plan(graph.input("x", x) * number)(x, first=24.0), X * 1024)


def test_a_freed_pycuda_array_is_named():
    x = to_pycuda(X.astype("float32"))
    x.gpudata.free()
    with pytest.raises(ValueError, match="freed"):
        cudnn.reduce(x, "sum", 1)


def test_the_handle_of_compat_is_on_cupys_stream():
    library, found = cudnn.load(), cudnn.load().ffi.new("cudaStream_t *")
    with cupy.cuda.Stream() as stream:
        library.checked.cudnnGetStream(cudnn.compat.cupyx.get_handle(), found)
    assert int(library.ffi.cast("uintptr_t", found[0])) == stream.ptr


def test_a_long_weight_gradient(api):
    dy, x = (cudnn.to_device(np.full((2, 1, 128, 128, 128), v, "float32")) for v in (0.1, 1))
    dw = cudnn.conv_backward_weights(dy, x, (1,) * 5, api=api)
    assert dw.get().item() == pytest.approx(0.1 * 2 * 128**3, rel=2e-3)


@pytest.mark.parametrize(("count", "terms"), [(2, 2**21), (2, 100_003), (40, 300_001)])
def test_a_long_product(count, terms):
    rng = np.random.default_rng(0)
    a, b = np.full((count, 3, terms), 0.1, "float32"), np.ones((count, terms, 5), "float32")
    a[:, 1], b[..., 2] = rng.random((2, count, terms), "float32")
    found = cudnn.matmul(cudnn.to_device(a), cudnn.to_device(b)).get()
    np.testing.assert_allclose(found, a.astype("float64") @ b, rtol=3e-4)


def test_a_long_product_of_float16_with_a_bias():
    terms = 2**21 + 3
    a = cudnn.to_device(np.full((2, 8, terms), 0.1, "float16"))
    b = cudnn.to_device(np.full((2, terms, 8), 0.125, "float16"))
    bias = cudnn.to_device(np.full(8, 1000, "float16"))
    expected = float(np.float16(0.1)) * 0.125 * terms + 1000
    np.testing.assert_allclose(cudnn.matmul(a, b, bias).get(), expected, rtol=1e-3)


@pytest.mark.parametrize("low", [-1e9, np.finfo("float32").min])
def test_a_row_of_attention_that_a_finite_number_masks_wholly(low):
    q, k, v, dy = (random((1, 2, 6, 8), seed=seed) for seed in range(4))
    bias = np.zeros((6, 6), "float32")
    bias[0], bias[1], bias[2, 3:] = low, -np.inf, low
    scores = (q @ k.swapaxes(2, 3) / 8**0.5).astype("float32") + bias
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), low))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    arrays, keywords = [to_device(a, "float32") for a in (dy, q, k, v)], {"bias": to_device(bias)}
    results = cudnn.attention(*arrays[1:], training=True, **keywords)
    assert_close(results.y, weights @ v)
    gradients = cudnn.attention_backward(*arrays, *results, **keywords)
    assert_close(gradients.dv, weights.swapaxes(2, 3) @ dy)
