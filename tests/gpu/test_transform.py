import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.support import FLOATS, assert_close, random


def folded(x, factors):
    """Channel (i, j, c) of pixel (h, w) is channel c of pixel (h * fold_h + i, w * fold_w + j)."""
    blocks = [
        x[(..., *(slice(start, None, step) for start, step in zip(corner, factors, strict=True)))]
        for corner in np.ndindex(*factors)
    ]
    return np.concatenate(blocks, axis=1)


def values_of(shape, dtype):
    return np.round(random(shape) * 20) if dtype == "int8" else random(shape, dtype)


def assert_equal(array, expected):
    np.testing.assert_array_equal(array.get(), expected)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
@pytest.mark.parametrize("shape", [(2, 3, 7), (2, 3, 5, 4), (2, 8, 3, 4, 5)])
def test_layouts(shape, dtype):
    values = values_of(shape, dtype)
    last = cudnn.transform(to_device(values, dtype), layout="NHWC")
    first = cudnn.transform(last, layout="nchw")
    assert last.strides[1] == first.strides[-1] == min(first.strides)
    assert_equal(last, values)
    assert_equal(first, values)


@pytest.mark.parametrize("is_filter", [False, True])
@pytest.mark.parametrize("layouts", ["NCHW NCHW", "NHWC NHWC", "NCHW NHWC", "NHWC NCHW"])
@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
@pytest.mark.parametrize(
    ("shape", "before", "after", "factors"),
    [
        ((2, 3, 8, 6), (0, 0, 0, 0), (0, 0, 0, 0), (2, 3)),
        ((2, 3, 9, 9), (0, 0, 1, 1), (0, 1, 2, 0), (2, 2)),
        ((2, 3, 5, 4), (1, 2, 0, 3), (2, 0, 1, 0), (1, 1)),
        ((2, 3, 9, 7), (0, 0, -1, 1), (0, 0, -2, 0), (3, 2)),
        ((2, 3, 9), (0, 0, 1), (0, 0, 2), (4,)),
        ((2, 3, 4, 5, 6), (0, 0, 0, 1, 0), (0, 0, 0, 0, 0), (2, 2, 3)),
    ],
)
def test_fold_then_unfold(shape, before, after, factors, dtype, layouts, is_filter):
    source, target = layouts.split()
    values = values_of(shape, dtype)
    kept = tuple(
        slice(max(-a, 0), n + min(b, 0)) for n, a, b in zip(shape, before, after, strict=True)
    )
    padded = np.pad(values[kept], np.maximum(np.transpose([before, after]), 0))
    x = to_device(values, dtype, layout=source)
    y = cudnn.transform(
        x, layout=target, pad_before=before, pad_after=after, fold=factors, filter=is_filter
    )
    assert_equal(y, folded(padded, factors))
    back = cudnn.transform(
        y,
        layout=source,
        pad_before=np.negative(before),
        pad_after=np.negative(after),
        unfold=factors,
        filter=is_filter,
    )
    expected = np.zeros_like(values)
    expected[kept] = values[kept]
    assert_equal(back, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fold", [None, (2, 2)])
def test_alpha_and_beta(fold, dtype):
    values = random((2, 3, 4, 6), dtype)
    moved = folded(values, fold or (1, 1))
    old = random(moved.shape, dtype, seed=1)
    out = to_device(old, dtype, layout="NHWC")
    cudnn.transform(to_device(values, dtype), fold=fold, alpha=0.3, beta=-1.7, out=out)
    assert_close(out, 0.3 * moved - 1.7 * old, dtype)


@pytest.mark.parametrize(("dtype", "vector"), [("int8", 4), ("int8", 32), ("float16", 8)])
@pytest.mark.parametrize("shape", [(2, 61, 3, 5), (2, 61, 2, 3, 4)])
def test_vectorised_channels(shape, dtype, vector):
    values = values_of(shape, dtype)
    extra = (0, 3, *[0] * (len(shape) - 2))
    y = cudnn.transform(
        to_device(values, dtype), layout="NCHW_VECT_C", vector=vector, pad_after=extra
    )
    padded = np.pad(values, [(0, n) for n in extra])
    assert_equal(y, np.moveaxis(padded.reshape(2, -1, vector, *shape[2:]), 2, -1))
    assert_equal(cudnn.transform(y, vectorized=True, pad_after=np.negative(extra)), values)


@pytest.mark.parametrize(
    ("shape", "keywords"),
    [
        ((2, 3), {"alpha": 2}),
        ((2, 3, 5, 4), {"layout": "NHWC"}),
        ((2, 3, 5, 4), {"pad_before": (0, 1, 1, -1), "pad_after": (0, 0, 0, 1), "fold": 2}),
        ((2, 8, 3, 2), {"unfold": 2, "pad_after": -1, "alpha": -0.5}),
        ((2, 7, 3, 2), {"layout": "NCHW_VECT_C", "pad_after": (0, 1, 0, 0)}),
        ((2, 2, 3, 2, 4), {"vectorized": True}),
    ],
)
def test_the_derived_gradient_is_the_adjoint(shape, keywords):
    values = random(shape)
    x = to_device(values)
    plan = cudnn.transform.plan(x, **keywords)
    y = plan(x)
    dy = to_device(random(y.shape, seed=1), layout=plan.outputs["y"].layout)
    dx = plan.backward()(dy).get()
    assert np.vdot(dx, values) == pytest.approx(np.vdot(dy.get(), y.get()), rel=1e-12)
