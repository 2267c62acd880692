"""Scalars that change from call to call, on the host and on the GPU."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.support import FLOATS, assert_close, functional, random, torch


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_falling_rate(dtype):
    hp, hg = random((5, 7), dtype), random((5, 7), dtype, 1)
    p, g, on_gpu = to_device(hp, dtype), to_device(hg, dtype), to_device([0.0], "float64")
    plan = cudnn.add.plan(p, g, beta=-2)
    for call in (lambda **b: cudnn.add(p, g, **b), lambda **b: plan(p, g, **b), plan.bind(p, g)):
        for rate in (0.3, 1, 0, np.float32(0.25), 1e-3):
            assert_close(call(beta=-rate), hp - rate * hg, dtype)
            on_gpu.set(np.array([-rate], np.float64))
            assert_close(call(beta=on_gpu), hp - rate * hg, dtype)
    assert_close(plan(p, g), hp - 2 * hg, dtype)


def test_a_replay_keeps_host_scalars_and_reads_those_on_the_gpu():
    values, graph = random((3, 16)), cudnn.Graph()
    x, rate = to_device(values, "float32"), to_device([0], "float32")
    plan = graph.plan(graph.input("x", x) * graph.scalar("rate") + 1)
    with cudnn.capture() as recording:
        frozen = cudnn.scale(x, 2.0), cudnn.scale(x, 3.0), plan(x, rate=4), plan(x, rate=5)
        scaled, wired = cudnn.scale(x, rate), plan(x, rate=rate)
    cudnn.scale(x, 9.0), plan(x, rate=9)
    for value in (0.5, -6):
        rate.set(np.array([value], np.float32))
        recording.replay()
        assert_close(scaled, value * values)
        assert_close(wired, value * values + 1)
    for result, factor, shift in zip(frozen, (2, 3, 4, 5), (0, 0, 1, 1), strict=True):
        assert_close(result, factor * values + shift)


def test_attention_takes_a_new_scale_without_a_new_plan(monkeypatch):
    host = [random((1, 2, 40, 32), "float16", seed) for seed in range(3)]
    q, k, v = (to_device(each, "float16") for each in host)
    cudnn.attention(q, k, v, scale=0.5)
    monkeypatch.delattr("cudnn_ffi._planning.search.Search.along")
    for scale in (0.1, None, 0.3):
        expected = functional.scaled_dot_product_attention(*map(torch.tensor, host), scale=scale)
        assert_close(cudnn.attention(q, k, v, scale=scale), expected, "float16")


def test_momentum_and_eps_change_between_calls():
    values = random((6, 8, 3, 3))
    x, (ones, mean, var) = (
        to_device(values, "float32"),
        (to_device(np.ones(8), "float32") for _ in range(3)),
    )
    running = [torch.ones(8, dtype=torch.float64) for _ in range(4)]
    for momentum, eps in ((1, 0.5), (0.25, 1e-5), (0, 0.1), (0.5, 2)):
        y = cudnn.batch_norm(x, ones, ones, mean, var, training=True, momentum=momentum, eps=eps).y
        assert_close(y, functional.batch_norm(torch.tensor(values), *running, True, momentum, eps))
        assert_close(mean, running[0])
        assert_close(var, running[1])
