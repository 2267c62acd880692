import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.classic_support import check, strided
from tests.gpu.support import FLOATS, assert_close, random, torch

OPS = {
    "sum": lambda x, axis: x.sum(axis, True),
    "mean": lambda x, axis: x.mean(axis, True),
    "min": lambda x, axis: x.amin(axis, True),
    "max": lambda x, axis: x.amax(axis, True),
    "absmax": lambda x, axis: x.abs().amax(axis, True),
    "norm1": lambda x, axis: x.abs().sum(axis, True),
    "norm2": lambda x, axis: torch.linalg.vector_norm(x, 2, axis, True),
}


def check_reduce(op, x, axis, dtype="float32", layout="NCHW", keepdims=False):
    axes = tuple(range(x.ndim)) if axis is None else axis

    def reference(x):
        return OPS[op](x, axes) if keepdims else OPS[op](x, axes).squeeze(axes)

    check("reduce", reference, {"x": x}, dtype, layout, op=op, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPS)
def test_ops(op, dtype):
    x = random((3, 4, 5, 6), dtype)
    check_reduce(op, x, (0, -2), dtype)
    check_reduce(op, x, 1, dtype, "NHWC", keepdims=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPS)
def test_long_axes_are_reduced_in_stages(op, dtype):
    check_reduce(op, random((3, 4513, 2), dtype), 1, dtype)
    check_reduce(op, random((160, 3, 131), dtype), (0, 2), dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_rows_of_whole_vectors(op, dtype):
    x = random((3, 40, 13, 11), dtype)
    check_reduce(op, x, (2, 3), dtype, "NHWC")
    check_reduce(op, x, (0, 2, 3), dtype, "NHWC", keepdims=True)
    check_reduce(op, random((65_535, 8), dtype), 0, dtype)


def test_a_mean_of_rows_whose_sum_overflows_float16():
    x = to_device(np.full((2, 4099, 8), 1000), "float16")
    assert (cudnn.reduce(x, "mean", 1).get() == 1000).all()


@pytest.mark.parametrize("op", OPS)
def test_an_axis_of_size_one(op):
    check_reduce(op, random((3, 1, 4)), 1)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((7,), 0), ((3, 4), None), ((2,) * 10, (0, 2, 4, 6, 8)), ((2,) * 7, (0, 2, 4, 6))],
        *[((0, 3), 0), ((0, 3), 1), ((70000, 3), 1), ((70000, 3), 0), ((3, 70000), 0)],
        *[((70000, 2, 3), 1), ((2, 70000, 3), (0, 2)), ((2, 3, 2, 3, 2, 3), (1, 3, 5))],
    ],
    ids=str,
)
def test_shapes(shape, axis):
    check_reduce("sum", random(shape), axis)


@pytest.mark.parametrize("op", ["max", "norm2"])
def test_gradients_of_many_results(op):
    check_reduce(op, random((300_000, 3)), 1)


@pytest.mark.parametrize("op", ["max", "absmax", "norm1", "norm2"])
def test_gradients_at_ties_and_zeros(op):
    check_reduce(op, np.array([[2.0, -2, 2, 1], [0, 0, 0, 0]]), 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 5), (3, 1), (3, 0)])
def test_products(shape, dtype):
    x = random(shape, dtype)
    x[0, :1] = 0
    assert_close(cudnn.reduce(to_device(x, dtype), "prod", 1), x.prod(1), dtype)
    expected = np.where(x == 0, 1, x).prod(1)
    assert_close(cudnn.reduce(to_device(x, dtype), "prod_nonzero", 1), expected, dtype)


@pytest.mark.parametrize("op", ["prod", "prod_nonzero"])
def test_long_products(op):
    x = np.exp(random((3, 4513), "float64") / 100)
    x[0, [7, -1]] = 0
    expected = (x if op == "prod" else np.where(x == 0, 1, x)).prod(1)
    assert_close(cudnn.reduce(to_device(x), op, 1), expected, "float64")


def test_float16_is_summed_in_float32():
    x = to_device(np.full((2, 300_000), 100), "float16")
    assert_close(cudnn.reduce(x, "mean"), 100, "float16")
    assert_close(cudnn.reduce(x, "norm2", 1), np.full(2, 100 * 300_000**0.5), "float16")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["min", "max", "absmax"])
def test_indices(op, dtype, layout):
    x = random((3, 4, 1, 5, 6), dtype)
    for axes in [(0,), (1,), (2,), (4,), (0, 4), (1, 3), (2, 3, 4), (0, 1, 2, 3, 4)]:
        y, indices = cudnn.reduce(to_device(x, dtype, layout=layout), op, axes, indices=True)
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*y.shape, -1)
        scores = {"min": -rows, "max": rows, "absmax": np.abs(rows)}[op]
        assert_close(y, scores.max(-1) * (-1 if op == "min" else 1), "float64")
        assert_close(indices, scores.argmax(-1), "float64")


@pytest.mark.parametrize("shape", [(3, 10), (3, 100_000), (1, 100_000), (70000, 10)])
@pytest.mark.parametrize("value", [1, np.nan, -np.inf])
def test_indices_point_to_the_first_maximum(value, shape):
    x = np.full(shape, -np.inf)
    x[:, 3::2] = value
    y, indices = cudnn.reduce(to_device(x, "float32"), "max", 1, indices=True)
    lowest = np.finfo("float32").min  # which may stand for -inf
    np.testing.assert_array_equal(y.get().clip(lowest), x.max(1).clip(lowest))
    np.testing.assert_array_equal(indices.get(), x.argmax(1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 10), (1, 100_000)])
@pytest.mark.parametrize(("op", "value"), [("max", -np.inf), ("min", np.inf), ("absmax", 0)])
def test_indices_stay_in_range_when_nothing_stands_out(op, value, shape, dtype):
    _, indices = cudnn.reduce(to_device(np.full(shape, value), dtype), op, 1, indices=True)
    assert not indices.get().any()


def test_views_and_the_mean_of_nothing():
    x = random((3, 4, 5))
    assert_close(cudnn.reduce(strided(x), "sum", 1, out=strided(x[:, 0])), x.sum(1))
    assert np.isnan(cudnn.reduce(to_device(np.ones((2, 0))), "mean", 1).get()).all()


@pytest.mark.parametrize("step", [1, 2])
def test_indices_go_to_any_array(step):
    x = random((3, 4, 5))
    y, indices = to_device(x[0]), torch.zeros(41, dtype=torch.int32, device="cuda")
    transposed = indices[1::step][:20].view(5, 4).T
    cudnn.reduce(to_device(x), "max", 0, indices=True, out=(y, transposed))
    assert_close(y, x.max(0), "float64")
    assert_close(transposed, x.argmax(0), "float64")
