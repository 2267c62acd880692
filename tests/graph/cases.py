"""Graphs that are planned without a GPU, and run on one.

A case has the specs of its inputs, and one function that serves both as the graph and, given
`Reference` and float64 tensors of PyTorch's, as the expected result.
"""

from collections.abc import Callable
from typing import NamedTuple

import cudnn_ffi as cudnn


class Case(NamedTuple):
    specs: list
    compute: Callable

    def plan(self, inputs=None, **keywords):
        graph = cudnn.Graph()
        tensors = [graph.input(f"x{i}", each) for i, each in enumerate(inputs or self.specs)]
        return graph.plan(self.compute(graph, *tensors), **keywords)


def half(*shape):
    return cudnn.TensorSpec(shape, "float16")


def single(*shape):
    return cudnn.TensorSpec(shape, "float32")


def image(*shape):
    return cudnn.TensorSpec(shape, "float16", layout="NHWC")


def conv_with_sums(g, x, w):
    y = g.conv(x, w, padding=1)
    return {"y": y, "sums": g.reduce(y, "sum", (0, 2, 3))}


def masked(g, x, y):
    return g.pointwise("binary_select", x, -2.0, ((x > y) & ~(x >= 1)) | (y < -1) | (x <= -2))


A, B = half(2, 24, 32), half(32, 40)
X, W = image(2, 16, 9, 9), image(24, 16, 3, 3)

CASES = {
    "matmul, bias, gelu": Case([A, B, half(40)], lambda g, a, b, c: g.pointwise("gelu", a @ b + c)),
    "matmul of two batch axes": Case([half(2, 3, 8, 32), B], lambda g, a, b: (a @ b) * 0.5),
    "pointwise before matmul": Case([A, B], lambda g, a, b: g.pointwise("relu", a) @ b),
    "matmul, row maxima": Case([A, B], lambda g, a, b: g.reduce(a @ b - 100, "max", -1)),
    "matmul, float32 bias": Case(
        [A, B, single(40)], lambda g, a, b, c: (a @ b + c).astype("float16")
    ),
    "conv, bias, leaky relu": Case(
        [X, W, half(24, 1, 1)],
        lambda g, x, w, b: g.pointwise("relu", g.conv(x, w, stride=2) + b, lower_clip_slope=0.25),
    ),
    "conv of channels first": Case(
        [half(2, 4, 9, 9), half(6, 2, 3, 3)], lambda g, x, w: g.conv(x, w, dilation=2, groups=2)
    ),
    "conv with a 1x1 filter": Case([X, half(24, 16, 1, 1)], lambda g, x, w: abs(g.conv(x, w))),
    "conv, two outputs": Case([X, W], conv_with_sums),
    "max pool": Case([X], lambda g, x: g.max_pool(x, 3, stride=2, padding=1)),
    "max pool of channels first": Case([half(2, 3, 8, 8)], lambda g, x: g.max_pool(x, 2)),
    "avg pool, tanh": Case([X], lambda g, x: g.pointwise("tanh", g.avg_pool(x, 3, padding=1))),
    "layer norm, relu": Case(
        [half(3, 5, 64), half(64), half(64)],
        lambda g, x, s, b: g.pointwise("relu", g.layer_norm(x, s, b)),
    ),
    "rms norm": Case([half(6, 4, 16), half(4, 16)], lambda g, x, s: g.rms_norm(x, s, eps=0.5)),
    "operators": Case(
        [single(5, 7), single(7)],
        lambda g, x, y: (2 - x) * y / (1 + abs(x)) ** 1.5 + 3 / (2**-x + 1) - y,
    ),
    "comparisons": Case([single(3, 5, 7), single(3, 5, 7)], masked),
    "a bool result": Case([half(5, 7)], lambda g, x: x > 0.5),
    "a mask": Case(
        [half(5, 7), cudnn.TensorSpec((5, 7), "bool")],
        lambda g, x, mask: g.pointwise("binary_select", x, -x, mask) + mask.astype("float16"),
    ),
    "a fused conv of channels first": Case(
        [half(2, 8, 6, 6), half(8, 8, 3, 3)], lambda g, x, w: g.pointwise("gelu", g.conv(x, w)) - 1
    ),
    "mixed layouts": Case([half(2, 6, 4, 5), image(2, 6, 4, 5)], lambda g, x, y: x - y),
    "per channel, channels first": Case([half(2, 6, 4, 5), half(6, 1, 1)], lambda g, x, s: x * s),
    "per channel": Case([image(2, 6, 4, 5), half(6, 1, 1)], lambda g, x, s: x * s),
    "per row": Case([half(2, 6, 8), half(2, 6, 1)], lambda g, x, s: x - s),
    "five axes": Case([half(2, 3, 2, 3, 8)], lambda g, x: x.astype("float32") * x),
    "row sums": Case([half(3, 50, 40)], lambda g, x: g.reduce(x * x, "sum", 2)),
    "column minima": Case([half(300, 40)], lambda g, x: g.reduce(x + 10, "min", 0)),
    "the largest magnitude": Case([half(300, 40)], lambda g, x: g.reduce(x, "absmax")),
}
