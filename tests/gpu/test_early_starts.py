"""From Hopper on, a kernel may start before the one ahead of it ends, and must then wait itself."""

import functools

import pytest

import cudnn_ffi as cudnn
from tests.gpu.support import assert_close, random
from tests.gpu.test_arrays import only_interface

ROWS, TERMS, WIDTH = 4500, 1536, 384


@functools.cache
def values(*shape):
    return random(shape, "float16")


def half(*shape):
    return cudnn.to_device(values(*shape), "float16")


def as_images(y):
    spec = cudnn.TensorSpec((3, WIDTH, 30, 50), "float16", layout="NHWC")
    return only_interface(y, shape=spec.shape, strides=tuple(2 * n for n in spec.strides))


def norm_gradient(y):
    x, scale = half(ROWS, WIDTH), half(WIDTH)
    kept = cudnn.layer_norm(x, scale, training=True)
    return cudnn.layer_norm_backward, [y, x, scale, *kept[1:]], {}


def batch_norm(y):
    vector = cudnn.to_device(values(WIDTH), "float32")
    keywords = {"training": True, "activation": "relu"}
    return cudnn.batch_norm, [as_images(y), vector, vector], keywords


def conv(y):
    return cudnn.conv, [as_images(y), half(64, WIDTH, 1, 1), half(64)], {}


def attention(y):
    """With whole tiles, since lengths would be written first."""
    q = only_interface(y, shape=(1, 6, 4480, 64), strides=(2 * ROWS * WIDTH, 128, 2 * WIDTH, 2))
    return cudnn.attention, [q, half(1, 6, 128, 64), half(1, 6, 128, 64)], {"scale": 0.01}


READERS = {
    "layer_norm": lambda y: (cudnn.layer_norm, [y, half(WIDTH), half(WIDTH)], {}),
    "rms_norm": lambda y: (cudnn.rms_norm, [y, half(WIDTH)], {}),
    "layer_norm_backward": norm_gradient,
    "batch_norm": batch_norm,
    "matmul": lambda y: (cudnn.matmul, [y, half(WIDTH, WIDTH), half(WIDTH)], {}),
    "activation": lambda y: (cudnn.activation, [y], {"mode": "gelu"}),
    "conv": conv,
    "attention": attention,
}


def first(results):
    return (results[0] if isinstance(results, tuple) else results).get()


@pytest.mark.parametrize("name", READERS)
def test_a_call_sees_the_whole_product_that_is_queued_before_it(name):
    factors = half(ROWS, TERMS), half(TERMS, WIDTH), half(WIDTH)
    product = cudnn.matmul.plan(*factors, residual=(residual := half(ROWS, WIDTH)))
    write, ballast = product.bind(*factors, residual=residual), half(4096, 4096)
    operation, arrays, keywords = READERS[name](y := write())
    plan = operation.plan(*arrays, **keywords)
    for each in filter(None, (plan, plan.next_alternative())):
        read = each.bind(*arrays)
        y.get()  # which waits
        expected = first(read())
        for _ in range(5):
            cudnn.scale(residual, 3.0, out=y)
            for _ in range(8):  # so that the next two wait in the queue together
                cudnn.matmul(ballast, ballast)
            write()
            assert_close(first(read()), expected, "float16")
