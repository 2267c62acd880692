import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.classic_support import check, strided
from tests.gpu.support import FLOATS, assert_close, random, to_host, torch

pytestmark = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


def check_axis(name, x, axis, dtype="float32", layout="NCHW"):
    check(name, lambda x: getattr(x, name)(axis), {"x": x}, dtype, layout, axis=axis)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_axis(name, dtype, layout):
    for axis in range(-1, 3):
        check_axis(name, random((3, 6, 4, 5), dtype), axis, dtype, layout)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((9,), 0), ((4, 9), 0), ((2,) * 9, 4), ((0, 3), 1), ((3, 0), 1), ((3, 1), 1)],
        *[((70000, 3), 1), ((70000, 3, 2), 1), ((3, 70000), 0), ((2, 70000), 1), ((70000, 2), 0)],
    ],
    ids=str,
)
def test_shapes(name, shape, axis):
    check_axis(name, random(shape), axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("offset", [-1000, 1000])
def test_large_values_neither_vanish_nor_overflow(name, offset, axis):
    check_axis(name, np.full((3, 4), float(offset)), axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("size", [3, 3000])
def test_minus_infinity_masks(name, size, axis):
    x = np.full((2, size), -np.inf)
    x[:, -2:] = 1
    x = x if axis else x.T.copy()
    y = getattr(cudnn, name)(to_device(x, "float32"), axis).get()
    np.testing.assert_allclose(y, getattr(torch.tensor(x), name)(axis), rtol=1e-5)


def test_views(name):
    x = random((3, 4, 5))
    y = getattr(cudnn, name)(to_device(x, "float32"), 1, out=strided(0 * x))
    assert_close(y, getattr(torch.tensor(x), name)(1))
    assert_close(getattr(cudnn, name)(strided(x), 1), to_host(y))
