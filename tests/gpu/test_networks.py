"""Whole networks in a `Graph`, beside PyTorch's autograd and beside one call for each node."""

import re
from functools import partial

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._verify.case import Case
from cudnn_ffi._verify.families.networks import Network
from tests.gpu.support import assert_close, leaf, random, torch
from tests.gpu.support import functional as fn

IMAGES, VECTOR, HEADS = (3, 6, 7, 5), (6,), (2, 3, 9, 16)
LABELS = np.array([5, 0, 3])
LSTM = cudnn.RNN("lstm", 4, 6)


def lstm_in_pytorch(x, w):
    zeros = [torch.zeros(1, x.shape[1], 6, dtype=x.dtype)] * 2
    return torch.lstm(x, zeros, [*LSTM.weights(w).values()], True, 1, 0, True, False, False)[0]


def same(function, *shapes):
    return function, function, *shapes


# Ours, PyTorch's, and the shapes of the inputs
OPERATIONS = {
    "conv": (
        lambda x, w, b: cudnn.conv(x, w, b, stride=2, padding=1, groups=2, activation="gelu"),
        lambda x, w, b: fn.gelu(fn.conv2d(x, w, b, 2, 1, groups=2)),
        *(IMAGES, (6, 3, 3, 3), VECTOR),
    ),
    "conv with an embedding": (
        lambda x, w, t: cudnn.activation(cudnn.conv(x, w) + t, "tanh"),
        lambda x, w, t: (fn.conv2d(x, w) + t).tanh(),
        *(IMAGES, (6, 6, 1, 1), (3, 6, 1, 1)),
    ),
    "depthwise": (
        lambda x, w, b: cudnn.activation(cudnn.conv(x, w, b, padding=1, groups=6), "swish"),
        lambda x, w, b: fn.silu(fn.conv2d(x, w, b, padding=1, groups=6)),
        *(IMAGES, (6, 1, 3, 3), VECTOR),
    ),
    "patches": (
        lambda x, w, b: cudnn.conv(x, w, b, stride=(4, 5), activation="relu"),
        lambda x, w, b: fn.conv2d(x, w, b, (4, 5)).relu(),
        *((2, 3, 12, 10), (6, 3, 4, 5), VECTOR),
    ),
    "conv_transpose": (
        lambda x, w, b: cudnn.conv_transpose(x, w, b, stride=2),
        lambda x, w, b: fn.conv_transpose2d(x, w, b, 2),
        *(IMAGES, (6, 6, 2, 3), VECTOR),
    ),
    "batch_norm": (
        lambda x, s, b: cudnn.activation(cudnn.batch_norm(x, s, b, training=True).y + x, "relu"),
        lambda x, s, b: (fn.batch_norm(x, None, None, s, b, True) + x).relu(),
        *(IMAGES, VECTOR, VECTOR),
    ),
    "group_norm": (
        lambda x, s, b: cudnn.group_norm(x, 2, s, b, activation="silu"),
        lambda x, s, b: fn.silu(fn.group_norm(x, 2, s, b)),
        *(IMAGES, VECTOR, VECTOR),
    ),
    "instance_norm": (cudnn.instance_norm, lambda x: fn.instance_norm(x), IMAGES),
    "layer_norm": (
        lambda x, s, b: cudnn.layer_norm(x, s, b, residual=x * x),
        lambda x, s, b: fn.layer_norm(x + x * x, [16], s, b),
        *(HEADS, (16,), (16,)),
    ),
    "rms_norm": (cudnn.rms_norm, lambda x, s: fn.rms_norm(x, [16], s, 1e-5), HEADS, (16,)),
    "local_response_norm": (
        lambda x: cudnn.local_response_norm(x, 3, alpha=0.5),
        lambda x: fn.local_response_norm(x, 3, 0.5),
        IMAGES,
    ),
    "attention": (
        partial(cudnn.attention, causal=True),
        lambda *qkv: fn.scaled_dot_product_attention(*qkv, is_causal=True),
        *[HEADS] * 3,
    ),
    "max_pool": (
        lambda x: cudnn.max_pool(x, 3, stride=2),
        lambda x: fn.max_pool2d(x, 3, 2),
        IMAGES,
    ),
    "avg_pool": (lambda x: cudnn.avg_pool(x, 2), lambda x: fn.avg_pool2d(x, 2), IMAGES),
    "adaptive_avg_pool": (
        lambda x: cudnn.adaptive_avg_pool(x, (3, 2)),
        lambda x: fn.adaptive_avg_pool2d(x, (3, 2)),
        IMAGES,
    ),
    "resize": (
        lambda x: cudnn.resize(x, (9, 8), "bilinear"),
        lambda x: fn.interpolate(x, (9, 8), mode="bilinear"),
        IMAGES,
    ),
    "pad": (
        lambda x: cudnn.pad(x, ((0, 1), (2, 1)), "reflect"),
        lambda x: fn.pad(x, (2, 1, 0, 1), "reflect"),
        IMAGES,
    ),
    "concatenate": (
        lambda a, b: cudnn.concatenate([a, b * b, a], 1),
        lambda a, b: torch.cat([a, b * b, a], 1),
        *(IMAGES, IMAGES),
    ),
    "take": (
        lambda x: cudnn.take(x, x._graph.constant(LABELS), 1),
        lambda x: x[:, LABELS],
        IMAGES,
    ),
    "cross_entropy": (
        lambda x: cudnn.cross_entropy(x, x._graph.constant(LABELS), reduction="none"),
        lambda x: fn.cross_entropy(x, torch.tensor(LABELS), reduction="none"),
        (3, 6),
    ),
    "softmax": (
        lambda x: cudnn.softmax(x, 1) + cudnn.log_softmax(x),
        lambda x: x.softmax(1) + x.log_softmax(-1),
        IMAGES,
    ),
    "prelu": (cudnn.prelu, lambda x, w: fn.prelu(x, w), IMAGES, VECTOR),
    "mish": (lambda x: cudnn.activation(x, "mish"), lambda x: fn.mish(x), IMAGES),
    "reduce": (
        lambda x: cudnn.reduce(x, "max", 1) * cudnn.reduce(x, "mean", (0, 1)),
        lambda x: x.amax(1) * x.mean((0, 1)),
        IMAGES,
    ),
    "elementary": (
        lambda a, b: cudnn.div(cudnn.sin(a), cudnn.exp(b)),
        lambda a, b: a.sin() / b.exp(),
        *(IMAGES, (7, 1)),
    ),
    "cast": (lambda x: cudnn.scale(cudnn.cast(x, "float64"), 3), lambda x: x * 3, IMAGES),
    "transform": (
        lambda x: cudnn.transform(x, pad_before=1, alpha=2),
        lambda x: fn.pad(x, (1, 0, 1, 0)) * 2,
        IMAGES,
    ),
    "rnn": (
        lambda x, w: cudnn.rnn(x, w, model=LSTM).y,
        lstm_in_pytorch,
        *((5, 2, 4), (LSTM.weight_count,)),
    ),
    "matmul": same(lambda a, b, c: a @ b.transpose(0, 1) + c, HEADS, (6, 16), VECTOR),
    "views": same(lambda x: x.permute(2, 0, 3, 1).reshape(21, -1)[1::3, None, -4:], IMAGES),
    "split": same(lambda x: x.split(2, 1)[0] * x.split([4, 2], 1)[1], IMAGES),
    "expand": same(lambda x: x.expand(4, 3, 6) ** 2, (3, 1)),
}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_are_those_of_pytorch(name, layout):
    ours, theirs, *shapes = OPERATIONS[name]
    values = [random(shape, seed=at) / 2 for at, shape in enumerate(shapes)]
    arrays = [cudnn.to_device(v, "float32", layout=layout if v.ndim > 2 else None) for v in values]
    graph = cudnn.Graph()
    y = ours(*(inputs := [graph.input(f"x{at}", each) for at, each in enumerate(arrays)]))
    weights = random(y.shape, seed=9)
    loss = cudnn.reduce(cudnn.op_tensor(y, graph.constant(weights, y.dtype), op="mul"), "sum")
    found = graph.plan({f"dx{at}": g for at, g in enumerate(graph.gradients(loss, inputs))})(
        *arrays
    )
    (theirs(*(leaves := [*map(leaf, values)])) * torch.tensor(weights)).sum().backward()
    for gradient, each in zip(found if len(inputs) > 1 else [found], leaves, strict=True):
        assert_close(gradient, each.grad, by_rows=False)


@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.parametrize("index", range(6))
def test_a_partitioned_plan_agrees_with_separate_calls(index, tune):
    case = Case("network", 0, index, None)
    case.dtype = "float32"
    network = Network(case, trains=True)
    results = []
    for keywords in ({"tune": tune}, {"api": "legacy"}):
        arrays = {name: cudnn.to_device(t.data, t.dtype) for name, t in network.inputs.items()}
        found = network.plan(**arrays, rate=0.5, **keywords)(**arrays)
        results.append([each.get() for each in (*found, *arrays.values())])
    for fused, separate in zip(*results, strict=True):
        np.testing.assert_allclose(fused, separate, rtol=1e-3, atol=1e-3)


def descent(w):
    graph = cudnn.Graph()
    weights = graph.input("w", w)
    (gradient,) = graph.gradients(loss := graph.reduce(weights * weights, "sum"), [weights])
    return graph.plan(loss, updates={"w": weights - graph.scalar("rate") * gradient})


def test_replayed_steps_follow_their_scalars():
    w = cudnn.to_device(expected := random((33, 7)), "float32")
    step = descent(w).bind(w, rate=0.125)
    for rate in (0.125, 0.125, 0.125, 0.25, 0.125, 0.25, 0.25, 0.25):
        assert_close(step(rate=rate), np.sum(expected**2, keepdims=True))
        assert_close(w, expected := expected * (1 - 2 * rate))


def test_a_replay_reads_a_scalar_on_the_gpu():
    w, rate = cudnn.to_device(expected := random(40), "float32"), cudnn.to_device(0, "float32")
    step = descent(w).bind(w, rate=rate)
    for value in (0.25, 0.125, 0.375, 0.0625):
        rate.set(value)
        step()
        assert_close(w, expected := expected * (1 - 2 * value))


def test_running_statistics_are_part_of_a_step():
    values = [random(IMAGES), random(VECTOR), random(VECTOR), np.zeros(6), np.ones(6)]
    graph, arrays = cudnn.Graph(), [cudnn.to_device(each, "float32") for each in values]
    inputs = [graph.input(f"x{at}", each) for at, each in enumerate(arrays)]
    loss = graph.reduce(cudnn.batch_norm(*inputs, training=True).y * inputs[0], "sum")
    step = graph.plan(*graph.gradients(loss, inputs[1:2])).bind(*arrays)
    for _ in range(3):
        step()
    assert_close(arrays[3], values[0].mean((0, 2, 3)) * (1 - 0.9**3))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_folded_layer_keeps_the_constants_that_it_was_planned_with(dtype):
    x, w = random((2, 3, 9, 7), dtype), random((10, 3, 3, 3), dtype) / 4
    vectors = [random(10, seed=at) / 4 + 1 for at in range(4)]
    graph, images, weights = cudnn.Graph(), cudnn.to_device(x, dtype), cudnn.to_device(w, dtype)
    y = cudnn.conv(graph.input("x", images), graph.constant(weights))
    plan = graph.plan(cudnn.batch_norm(y, *(graph.constant(v, "float32") for v in vectors)))
    cudnn.fill(weights, 0)
    scale, bias, mean, var = map(torch.tensor, vectors)
    linear = fn.conv2d(torch.tensor(x), torch.tensor(w))
    assert_close(plan(images), fn.batch_norm(linear, mean, var, scale, bias), dtype)
    assert "batch_norm" not in str(plan)


def test_a_timed_report_leaves_the_arrays_alone():
    w = cudnn.to_device(values := random((64, 64)), "float32")
    (plan := descent(w)).bind(w, rate=0.5)
    total = re.search(r"([\d.,]+) us, in an arena", plan.report(timed=True))[1]
    assert 0 < float(total.replace(",", "")) < 1e5
    assert_close(w, values)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("batch", "side", "stride"), [(1, 3, 1), (3, 5, 2), (9, 7, 1)])
def test_a_depthwise_layer_of_constants_in_groups(batch, side, stride, layout):
    x, w, bias = (random(s, "float16") for s in ((batch, 20, 9, 11), (20, 1, side, side), 20))
    images = cudnn.transform(cudnn.to_device(x, "float16"), layout=layout)
    graph, settings = cudnn.Graph(), {"stride": stride, "padding": side // 2, "groups": 20}
    constants = (graph.constant(each, "float16") for each in (w, bias))
    y = cudnn.conv(graph.input("x", images), *constants, activation="relu", **settings)
    expected = fn.conv2d(*map(leaf, (x, w, bias)), **settings).relu()
    assert_close(graph.plan(y)(images), expected, "float16")


def test_large_nodes_that_are_compiled_alone():
    a, b = (random((5, 24, 187, 191), "float16", seed) for seed in (0, 1))
    arrays = [cudnn.to_device(each, "float16", layout="NHWC") for each in (a, b)]
    graph = cudnn.Graph()
    x, y = map(graph.input, "xy", arrays)
    slope = cudnn.activation_backward(y, x, x, "relu")
    results = cudnn.add(x, y, beta=-0.5), cudnn.activation(x, "silu"), slope
    outputs = graph.plan(dict(zip("abc", results, strict=True)))(*arrays)
    for found, expected in zip(outputs, (a - b / 2, fn.silu(leaf(a)), b * (a > 0)), strict=True):
        assert_close(found, expected, "float16")
