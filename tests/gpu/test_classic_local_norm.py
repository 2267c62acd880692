import numpy as np
import pytest

from tests.gpu.classic_support import check
from tests.gpu.support import FLOATS, functional, random

SETTINGS = {"alpha": 0.7, "beta": 0.6, "k": 1.5}


def neighbours(x, window, axes):
    """The window around each element on new last axes, with NaN past the edges."""
    for axis in axes:
        padding = [0, 0] * (x.ndim - 1 - axis) + [(window - 1) // 2, window // 2]
        x = functional.pad(x, padding, value=np.nan).unfold(axis, window, 1)
    return x.flatten(x.ndim - len(axes))


def normalised(x, window, axes, means=None):
    around = neighbours(x, window, axes)
    centred = around.nan_to_num() - (0 if means is None else means[..., None])
    squares = (centred * ~around.isnan()).square().mean(-1)
    return x / (SETTINGS["k"] + SETTINGS["alpha"] * squares) ** SETTINGS["beta"]


def check_lrn(shape, window, dtype="float32", layout="NCHW"):
    check(
        "local_response_norm",
        lambda x: normalised(x, window, [min(x.ndim - 1, 1)]),
        *({"x": random(shape, dtype)}, dtype, layout),
        window=window,
        **SETTINGS,
    )


def check_divisive(shape, window, has_means, dtype="float32", layout="NCHW"):
    axes = range(len(shape))[-3 if len(shape) == 5 else -2 :]
    check(
        "divisive_norm",
        lambda x, means=None: normalised(x, window, axes, means),
        {"x": random(shape, dtype)} | ({"means": random(shape, dtype, 1)} if has_means else {}),
        *(dtype, layout),
        backward=None if window % 2 else False,
        window=window,
        **SETTINGS,
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("window", [1, 2, 3, 4, 5, 16])
def test_lrn(window, dtype, layout):
    for channels in (20, 7, 3, 1):
        check_lrn((2, channels, 4, 5), window, dtype, layout)


@pytest.mark.parametrize(
    "shape", [(9,), (3, 9), (3, 9, 2), (2, 9, 2, 3, 2), (0, 9), (70000, 6), (1, 6, 300, 300)]
)
def test_lrn_shapes(shape):
    check_lrn(shape, 5)


def test_lrn_has_the_defaults_of_pytorch():
    x = 64 * random((2, 9, 3, 3))
    check("local_response_norm", lambda x: functional.local_response_norm(x, 5), {"x": x}, window=5)


@pytest.mark.parametrize("has_means", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("window", [1, 3, 4, 15])
def test_divisive(window, dtype, has_means):
    check_divisive((2, 3, 6, 7), window, has_means, dtype)


@pytest.mark.parametrize(
    "shape",
    [(6, 7), (3, 6, 7), (2, 2, 4, 5, 6), (0, 2, 3, 3), (70000, 1, 2, 2), (1, 70000, 2, 2), (9,)],
)
def test_divisive_shapes(shape):
    check_divisive(shape, 3, True, layout="NHWC")
