import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.classic_support import check, strided
from tests.gpu.support import FLOATS, assert_close, random, torch

OPS = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "min": lambda a, b: a.minimum(b),
    "max": lambda a, b: a.maximum(b),
    "sqrt": lambda a: a.sqrt(),
    "not": lambda a: 1 - a,
}
SHAPES = [
    ((), ()),
    ((5,), ()),
    ((2, 3, 4, 5), (3, 1, 1)),
    ((3, 1), (4, 3, 5)),
    ((3, 1), (1, 4)),
    ((2, 3, 2, 3, 2, 3, 2), (3, 1, 3, 1, 3, 1)),
    ((2, 1) * 5, (1, 2) * 5),
    ((0, 3), (1, 3)),
    ((70000, 3), (70000, 1)),
    ((70000, 2, 3), (2, 1)),
]


def check_op(op, values, dtype="float32", layout="NCHW"):
    def reference(*arrays):
        return OPS[op](*(factor * array for factor, array in zip((2, -0.5), arrays, strict=False)))

    check("op_tensor", reference, values, dtype, layout, op=op, alpha=2, beta=-0.5)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPS)
def test_ops(op, dtype, layout):
    a, b = random((2, 3, 4, 5), dtype), random((1, 3, 1, 5), dtype)
    check_op(op, {"a": np.abs(a)} if op in ("sqrt", "not") else {"a": a, "b": b}, dtype, layout)


@pytest.mark.parametrize("op", ["add", "mul", "max"])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_broadcasting(shapes, op):
    check_op(op, {"a": random(shapes[0]), "b": random(shapes[1], seed=1)})


@pytest.mark.parametrize("op", ["min", "max"])
def test_ties_share_the_gradient_and_nan_passes(op):
    check("op_tensor", OPS[op], {"a": np.arange(3.0), "b": np.ones(3)}, op=op)
    a = np.array([np.nan, 1])
    assert np.isnan(cudnn.op_tensor(to_device(a), to_device(a[::-1]), op=op).get()).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_add(dtype):
    a, b = random((4, 5), dtype), random((5,), dtype)
    values, backward = {"a": a, "b": b}, {"op": "add"}
    check("add", lambda a, b: a - 0.1 * b, values, dtype, backward=backward, beta=-0.1)
    for out in (to_device(a, dtype), strided(a, dtype)):
        assert cudnn.add(out, strided(b, dtype), alpha=0.9, out=out) is out
        assert_close(out, 0.9 * a + b, dtype)


@pytest.mark.parametrize("op", ["add", "mul", "min", "max"])
@pytest.mark.parametrize(("alpha", "beta"), [(0, 1), (1, 0)])
def test_a_factor_of_zero(op, alpha, beta):
    values = {"a": random((3, 4)), "b": random((4,))}
    settings = {"op": op, "alpha": alpha, "beta": beta}
    check("op_tensor", lambda a, b: OPS[op](alpha * a, beta * b), values, **settings)


def test_accumulating():
    a, b, before = random((3, 1)), random((4,)), random((3, 4))
    out = to_device(before)
    cudnn.op_tensor(to_device(a), to_device(b), op="mul", accumulate=True, out=out)
    assert_close(out, before + a * b, "float64")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 4, 5), (2,) * 9, (0, 2), (7,)])
def test_scale_and_fill(shape, dtype):
    values = random(shape, dtype)
    for x in (to_device(values, dtype), strided(values, dtype)):
        assert_close(cudnn.scale(x, 0.1), 0.1 * values, dtype)
        assert_close(cudnn.scale(x, -3, out=x), -3 * values, dtype)
        assert cudnn.fill(x, 0.1) is x
        assert_close(x, np.full(shape, 0.1), dtype)


def test_fill_leaves_the_gaps_of_a_view():
    x = torch.zeros(4, 6, device="cuda")
    cudnn.fill(x[1:3, ::2], 2)
    assert x.sum().item() == x[1:3, ::2].sum().item() == 12


def test_the_derived_gradient_of_scale():
    values = random((3, 5))
    dy = to_device(values, "float32")
    assert_close(cudnn.scale.plan(dy, -1.5).backward()(dy), -1.5 * values)
