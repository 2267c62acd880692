import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.support import assert_close, leaf, random, torch

# The shape of x, the number of axes to normalise, the type of x and that of the parameters.
LAYERS = [
    ((3, 5, 768), 1, "float16", "float16"),
    ((33, 4, 6), 2, "bfloat16", "float32"),
    ((7, 37), 1, "float32", "float32"),
    ((20000,), 1, "float32", "float32"),
]


@pytest.mark.parametrize("kind", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(("shape", "axes", "dtype", "wide"), LAYERS)
def test_forward_and_backward(kind, shape, axes, dtype, wide):
    names = ["scale", "bias"] if kind == "layer_norm" else ["scale"]
    values = {name: random(shape[-axes:], wide, seed) for seed, name in enumerate(names, 2)}
    gpu = {name: to_device(each, wide) for name, each in values.items()}
    values["x"], dy = random(shape, dtype), random(shape, dtype, 1)
    gpu["x"], host = to_device(values["x"], dtype), {n: leaf(a) for n, a in values.items()}

    last = tuple(range(-axes, 0))
    mean = host["x"].mean(last, keepdim=True) * (kind == "layer_norm")
    inv_std = ((host["x"] - mean).square().mean(last, keepdim=True) + 0.1).rsqrt()
    y = (host["x"] - mean) * inv_std * host["scale"] + host.get("bias", 0)
    y.backward(torch.tensor(dy))

    plan = getattr(cudnn, kind).plan(**gpu, eps=0.1, training=True)
    forward = plan(**gpu)
    assert_close(forward.y, y, dtype)
    assert_close(forward.inv_std, inv_std.view(shape[:-axes]))
    if kind == "layer_norm":
        assert_close(forward.mean, mean.view(shape[:-axes]))
    for backward in (getattr(cudnn, f"{kind}_backward"), plan.backward()):
        gradients = backward(to_device(dy, dtype), gpu["x"], gpu["scale"], *forward[1:])
        assert gradients._fields == ("dx", *(f"d{name}" for name in names))
        for name, gradient in gradients._asdict().items():
            assert_close(gradient, host[name[1:]].grad, dtype if name == "dx" else wide)


def test_inference_on_a_view_with_a_large_mean():
    x, scale, bias = random((64, 9)).astype(np.float32) + 30, random(64), random(64, seed=1)
    view = torch.tensor(x, device="cuda").T
    y = cudnn.layer_norm(view, to_device(scale, "float32"), to_device(bias, "float32"))
    x = x.astype(np.float64)
    assert_close(y, ((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)).T * scale + bias)


def test_no_rows_have_gradients_of_zero():
    x, scale, inv_std = (to_device(np.ones(shape, np.float32)) for shape in ((0, 8), 8, 0))
    assert_close(cudnn.rms_norm_backward(x, x, scale, inv_std).dscale, np.zeros(8))
