"""`compat.cupyx` on CuPy's arrays, against NumPy. `tests/compat` runs these with no GPU."""

import numpy as np
import pytest

from cudnn_ffi import enums
from cudnn_ffi.compat import cupyx
from tests.gpu.support import assert_close, cupy, random, to_host

NCHW, NHWC = 0, 1
DTYPES = "float16", "float32", "float64"
TUNING = {"auto_tune": False, "tensor_core": "auto"}


@pytest.fixture
def xp():
    return cupy


def forms(xp, values, dtype):
    """Equal arrays: contiguous, in Fortran's order, reversed, and with gaps."""
    plain = xp.asarray(values.astype(dtype, order="C"))
    backwards = plain[..., ::-1].copy()[..., ::-1]
    return plain, plain.copy("F"), backwards, xp.stack([plain, plain], -1)[..., 1]


def check(found, expected, dtype):
    assert found.flags.c_contiguous and found.dtype == dtype
    assert_close(found, expected, dtype, by_rows=False)


def windows(shape, window, stride, dilation):
    """For each place in a window, the index of what it meets in a padded input."""
    for place in np.ndindex(*window):
        axes = zip(place, shape[2:], stride, dilation, strict=True)
        yield place, (..., *(slice(p * d, p * d + (n - 1) * s + 1, s) for p, n, s, d in axes))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("size", "d_layout", "w_layout"),
    [((8, 7), d, w) for d in (NCHW, NHWC) for w in (NCHW, NHWC)] + [((6, 7, 2), NCHW, NCHW)],
)
def test_convolutions(xp, dtype, size, d_layout, w_layout):
    window, pad, stride, dilation = (
        t[: len(size)] for t in [(3, 2, 2), (1, 0, 1), (2, 1, 1), (1, 2, 1)]
    )
    x, w, b = random((2, 6, *size), dtype), random((4, 3, *window), dtype), random(6, dtype)
    edges = [(0, 0), (0, 0), *zip(pad, pad, strict=True)]
    padded = np.pad(x, edges)
    spans = np.multiply(dilation, np.subtract(window, 1))
    gy = random((2, 4, *((padded.shape[2:] - spans - 1) // stride + 1)), dtype)
    y, gx, gw = np.zeros_like(gy), np.zeros_like(padded), np.zeros_like(w)
    for place, met in windows(y.shape, window, stride, dilation):
        for k, c in np.ndindex(4, 3):
            channel = k // 2 * 3 + c
            y[:, k] += padded[met][:, channel] * w[k, c][place]
            gx[met][:, channel] += gy[:, k] * w[k, c][place]
            gw[k, c][place] = (padded[met][:, channel] * gy[:, k]).sum()
    gx = gx[(..., *(slice(p, p + n) for p, n in zip(pad, size, strict=True)))]
    bias = b.reshape(-1, *[1] * len(size))
    expected = [y + bias[:4], gx + bias, gw]

    def stored(values, layout):
        return np.moveaxis(values, 1, -1) if layout == NHWC else values

    layouts = d_layout, d_layout, w_layout
    expected, given = map(stored, expected, layouts), [*map(stored, (gy, x, w), layouts), b]
    geometry, expected = (pad, stride, dilation, 2), list(expected)
    keywords = TUNING | {"d_layout": d_layout, "w_layout": w_layout}
    for gy, x, w, b in zip(*(forms(xp, each, dtype) for each in given), strict=True):
        y, gx, gw = found = [xp.full(each.shape, np.nan, dtype) for each in expected]
        assert cupyx.convolution_forward(x, w, b[:4], y, *geometry, **keywords) is None
        cupyx.convolution_backward_data(w, gy, b, gx, *geometry, deterministic=True, **keywords)
        cupyx.convolution_backward_filter(x, gy, gw, *geometry, deterministic=False, **keywords)
        for pair in zip(found, expected, strict=True):
            check(*pair, dtype)


def test_a_convolution_runs_under_any_workspace_limit(xp):
    x, y = xp.ones((1, 1, 5, 4, 3), "float32"), xp.empty((1, 1, 1, 1, 1), "float32")
    assert cupyx.get_max_workspace_size() == 8 << 20
    try:
        for limit in (0, 0, np.int64(2**30)):
            cupyx.set_max_workspace_size(limit)
            cupyx.convolution_forward(
                x, x, None, y, [0] * 3, [1] * 3, None, 1, auto_tune=True, tensor_core="never"
            )
            assert y.item() == pytest.approx(60) and cupyx.get_max_workspace_size() == limit
    finally:
        cupyx.set_max_workspace_size(8 << 20)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("shape", [(2, 3, 4, 3), (2, 3, 5, 4)], ids=["inside", "overhanging"])
def test_pooling(xp, dtype, mode, shape):
    window, stride, pad = (3, 2), (2, 2), (1, 0)
    x, gy = random((2, 3, 8, 7), dtype), random(shape, dtype)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 3), (0, 2)], constant_values=np.nan)
    places = [met for _, met in windows(shape, window, stride, (1, 1))]
    seen = np.stack([padded[met] for met in places])
    if mode in (0, 3):
        shares = seen == np.nanmax(seen, 0)
    else:
        shares = np.isfinite(seen) / (6 if mode == 1 else np.isfinite(seen).sum(0))
    gx = np.zeros_like(padded)
    for met, share in zip(places, shares, strict=True):
        gx[met] += share * gy
    for each, gradient in zip(forms(xp, x, dtype), forms(xp, gy, dtype), strict=True):
        y = xp.empty(shape, dtype)
        assert cupyx.pooling_forward(each, y, window, stride, pad, mode) is y
        check(y, np.nansum(seen * shares, 0), dtype)
        found = cupyx.pooling_backward(each, y, gradient, window, stride, pad, mode)
        check(found, gx[:, :, 1:-3, :-2], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("mode", "coef", "function", "slope"),
    [
        (0, 0, lambda x: 1 / (1 + np.exp(-x)), lambda x, y: y * (1 - y)),
        (1, 5, lambda x: np.maximum(x, 0), lambda x, y: x > 0),
        (enums.ActivationMode.TANH, 0, np.tanh, lambda x, y: 1 - y * y),
        (3, 0.75, lambda x: x.clip(0, 0.75), lambda x, y: x == y),
        (
            4,
            2,
            lambda x: np.where(x > 0, x, 2 * np.expm1(x)),
            lambda x, y: np.where(x > 0, 1, y + 2),
        ),
        (np.int32(4), 0, lambda x: np.maximum(x, 0), lambda x, y: x > 0),
    ],
)
def test_activations(xp, dtype, mode, coef, function, slope):
    x, gy = random((3, 5, 7), dtype), random((3, 5, 7), dtype, seed=1)
    for each, gradient in zip(forms(xp, x, dtype), forms(xp, gy, dtype), strict=True):
        check(y := cupyx.activation_forward(each, mode, coef), function(x), dtype)
        found = cupyx.activation_backward(each, y, gradient, mode, coef)
        check(found, gy * slope(x, function(x)), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("algorithm", "axis"), [(0, 0), (1, 1), (1, -1), (2, 1), (2, -1)])
def test_softmax(xp, dtype, algorithm, axis):
    x, gy = random((3, 5, 7), dtype), random((3, 5, 7), dtype, seed=1)
    y = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    gx = y * (gy - (gy * y).sum(axis, keepdims=True))
    if algorithm == 2:
        y, gx = np.log(y), gy - y * gy.sum(axis, keepdims=True)
    for each, gradient in zip(forms(xp, x, dtype), forms(xp, gy, dtype), strict=True):
        check(found := cupyx.softmax_forward(each, axis, algorithm), y, dtype)
        check(cupyx.softmax_backward(found, gradient, axis, algorithm), gx, dtype)


@pytest.mark.parametrize(
    ("dtype", "narrow"),
    [("float16",) * 2, ("float16", "float32"), ("float32",) * 2, ("float64",) * 2],
)
@pytest.mark.parametrize(
    ("shape", "is_for_conv2d", "mode", "layout", "axes"),
    [
        ((5, 3, 2, 4), True, 1, NCHW, (0, 2, 3)),
        ((5, 3, 2, 4), True, 2, NHWC, (0, 1, 2)),
        ((5, 3, 2, 4, 2), True, 2, NCHW, (0, 2, 3, 4)),
        ((9, 3, 2, 4), True, 0, NCHW, (0,)),
        ((5, 3, 7), False, 0, NCHW, (0, 1)),
    ],
)
def test_batch_norm(xp, dtype, narrow, shape, is_for_conv2d, mode, layout, axes):
    wide = "float64" if dtype == "float64" else "float32"
    x, gy = random(shape, dtype), random(shape, dtype, seed=1)
    mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    gamma, beta, old_mean, old_var = (abs(random(mean.shape, narrow, seed)) for seed in range(4))
    inv_std, count = (var + 0.25) ** -0.5, x.size // mean.size
    normal = (x - mean) * inv_std
    ggamma, gbeta = ((gy * each).sum(axes, keepdims=True) for each in (normal, 1))
    gx = gamma * inv_std * (gy - (gbeta + normal * ggamma) / count)
    settings = is_for_conv2d, mode, False, layout
    given = [forms(xp, each, dtype) for each in (x, gy)]
    given += [forms(xp, each.squeeze(), narrow) for each in (gamma, beta, old_mean, old_var)]
    for data, gradient, *parameters in zip(*given, strict=True):
        y = cupyx.batch_normalization_forward_inference(
            data, *parameters, 0.25, *settings[:2], layout
        )
        check(y, (x - old_mean) * (old_var + 0.25) ** -0.5 * gamma + beta, dtype)
        arguments = data, *parameters, None, None, 0.25, 0.75, *settings
        reserve, y, *saved = cupyx.batch_normalization_forward_training_ex(*arguments)
        check(y, normal * gamma + beta, dtype)
        check(saved[0], mean.squeeze(), wide)
        check(saved[1], inv_std.squeeze(), wide)
        assert_close(parameters[2], (0.75 * old_mean + 0.25 * mean).squeeze(), narrow)
        unbiased = var * count / (count - 1)
        assert_close(parameters[3], (0.75 * old_var + 0.25 * unbiased).squeeze(), narrow)
        filled = [xp.zeros_like(each) for each in saved]
        y = cupyx.batch_normalization_forward_training(
            data, *parameters, *filled, 0.25, 1, *settings
        )
        check(y, normal * gamma + beta, dtype)
        found = cupyx.batch_normalization_backward(
            data, parameters[0], gradient, *filled, 0.25, *settings, reserve_space=reserve
        )
        check(found[0], gx, dtype)
        check(found[1], ggamma.squeeze(), narrow)
        check(found[2], gbeta.squeeze(), narrow)


def test_dropout_drops_the_same_elements_in_both_passes(xp):
    x, gy = random((40, 50)), random((40, 50), seed=1)
    states, masks = cupyx.DropoutStates(None, 7), []
    states.set_dropout_ratio(0.5)
    for each, gradient in zip(forms(xp, x, "float32"), forms(xp, gy, "float32")[::-1], strict=True):
        reserve, y = states.forward(None, each, 0.25)
        masks.append(kept := to_host(y) != 0)
        assert 0.7 < kept.mean() < 0.8
        check(y, x * kept / 0.75, "float32")
        check(states.backward(None, gradient, 0.25, reserve), gy * kept / 0.75, "float32")
    assert (masks[0] != masks[1]).any()


def test_bad_arguments_are_named(xp):
    x, c = xp.ones((2, 3, 4, 4), "float32"), xp.ones(3, "float32")
    geometry, window = ((0, 0), (1, 1), (1, 1), 1), ((2, 2), (2, 2), (0, 0))
    train = cupyx.batch_normalization_forward_training
    for message, function, arguments, keywords in [
        ("x must be a CuPy array, not list", cupyx.softmax_forward, ([1], 0, 1), {}),
        ("algorithm must be CUDNN_SOFTMAX_FAST, ", cupyx.softmax_forward, (x, 0, 3), {}),
        ("mode must be CUDNN_ACTIVATION_", cupyx.activation_forward, (x, 5), {}),
        ("mode must be", cupyx.activation_forward, (x, enums.PoolingMode.MAX), {}),
        ("above 0", cupyx.activation_forward, (x, 3), {}),
        ("out must have shape", cupyx.pooling_forward, (x, x[..., :1, :1].copy(), *window, 0), {}),
        ("ksize", cupyx.pooling_forward, (x[0], x[1], *window, 0), {}),
        ("both mean and inv_std", train, (x, c, c, c, c, c, None, 1, 1, True, 1, False), {}),
        ("inv_std must have the size", train, (x, c, c, c, c, c, x, 1, 1, True, 1, False), {}),
        ("size must be", cupyx.set_max_workspace_size, (-1,), {}),
        *(
            (message, cupyx.convolution_forward, (data, x, None, x, *geometry), TUNING | changed)
            for message, data, changed in [
                ("tensor_core must be", x, {"tensor_core": "yes"}),
                ("d_layout must be", x, {"d_layout": 2}),
                ("NHWC only for 4 axes", x[0], {"d_layout": NHWC}),
            ]
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            function(*arguments, **keywords)
