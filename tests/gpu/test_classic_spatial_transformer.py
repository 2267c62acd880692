import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.classic_support import check
from tests.gpu.support import FLOATS, functional, random


def check_grid(count, size, dtype="float32"):
    check(
        "affine_grid",
        lambda theta: functional.affine_grid(theta, (count, 1, *size), align_corners=True),
        *({"theta": random((count, 2, 3), dtype)}, dtype),
        size=size,
    )


def check_sample(shape, size, dtype="float32", layout="NCHW"):
    check(
        "grid_sample",
        lambda x, grid: functional.grid_sample(x, grid, align_corners=True),
        {"x": random(shape, dtype), "grid": random((shape[0], *size, 2), dtype) / 2},
        *(dtype, layout),
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [(5, 7), (2, 2), (90, 70)])
def test_affine_grid(size, dtype):
    check_grid(3, size, dtype)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_grid_sample(dtype, layout):
    check_sample((2, 3, 6, 8), (5, 7), dtype, layout)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        *[((2, 1100, 3, 4), (2, 3)), ((70000, 1, 2, 2), (1, 2)), ((2, 33, 1, 5), (1, 1))],
        *[((0, 2, 3, 3), (2, 2)), ((1, 2, 9, 9), (300, 300)), ((1, 1, 9, 9), (70000, 1))],
    ],
    ids=str,
)
def test_extreme_samples(shape, size):
    check_sample(shape, size, "float64")


def test_a_batch_of_grids_past_65535():
    check_grid(70000, (2, 3))


def test_the_gradient_is_refused_where_it_must_be_deterministic():
    x = to_device(random((1, 2, 2, 2)))
    with pytest.raises(cudnn.NotSupportedError, match="not deterministic"):
        cudnn.grid_sample_backward(x, x, x, deterministic=True)
