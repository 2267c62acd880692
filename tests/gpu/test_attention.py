import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from cudnn_ffi._backend import engines
from cudnn_ffi._planning import search
from tests.gpu.support import afresh, assert_close, has_fault, leaf, random, torch


def reference(q, k, v, bias=0, q_lengths=None, kv_lengths=None, scale=None, causal=False):
    """The result and the log of the softmax's divisor, by the definition."""
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[3] ** -0.5) + bias
    query, key = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    if causal:
        scores = scores.masked_fill(key > query, -np.inf)
    is_empty = torch.tensor(False)
    if kv_lengths is not None:
        lengths = torch.tensor(kv_lengths).view(-1, 1, 1, 1)
        scores, is_empty = scores.masked_fill(key >= lengths.clamp(min=1), -np.inf), lengths == 0
    if q_lengths is not None:
        is_empty = is_empty | (query >= torch.tensor(q_lengths).view(-1, 1, 1, 1))
    return (scores.softmax(-1) @ v).masked_fill(is_empty, 0), scores.logsumexp(-1)


class Heads:
    """Random arrays for one attention, and their float64 twins."""

    def __init__(self, dtype, q=(2, 4, 128, 64), k=None, v=None, bias=None, **settings):
        k = k or q
        shapes = {"q": q, "k": k, "v": v or k} | ({"bias": bias} if bias else {})
        values = {name: random(each, dtype, ord(name[0])) for name, each in shapes.items()}
        self.dtype, self.dy = dtype, random((*q[:3], (v or k)[3]), dtype)
        self.host = {name: leaf(each) for name, each in values.items()}
        self.y, self.logsumexp = reference(**self.host, **settings)
        self.y.backward(torch.tensor(self.dy))
        self.gpu = {name: to_device(each, dtype) for name, each in values.items()}
        for name in settings.keys() & {"q_lengths", "kv_lengths"}:
            self.gpu[name] = to_device(np.array(settings.pop(name), np.int32))
        self.settings = settings

    def check(self, **keywords):
        arguments = self.gpu | self.settings
        forward = cudnn.attention(**arguments, training=True)
        assert_close(forward.y, self.y, self.dtype)
        if not self.gpu.keys() & {"q_lengths", "kv_lengths"}:
            assert_close(forward.logsumexp, self.logsumexp)
        dy = to_device(self.dy, self.dtype)
        gradients = cudnn.attention_backward(dy, **arguments, **forward._asdict(), **keywords)
        self.check_gradients(gradients)
        return gradients

    def check_gradients(self, gradients):
        for name, gradient in gradients._asdict().items():
            # A query that attends to one key has a gradient that cancels to 0.
            assert_close(gradient, self.host[name[1:]].grad, self.dtype, by_rows=False)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_forward_and_backward(dtype, causal):
    Heads(dtype, (2, 3, 256, 128), causal=causal).check()


UNEVEN = {"q": (3, 4, 50, 40), "k": (3, 2, 77, 40)}
VARIANTS = {
    "grouped heads of odd lengths": UNEVEN | {"scale": 0.3},
    "causal, one head, more queries": {"q": (2, 4, 150, 32), "k": (2, 1, 70, 32), "causal": True},
    "another head size for v": {"q": (1, 2, 64, 192), "v": (1, 2, 64, 128)},
    "one query": {"q": (2, 4, 1, 64), "k": (2, 2, 200, 64)},
    "lengths": UNEVEN | {"q_lengths": [50, 1, 17], "kv_lengths": [30, 77, 1]},
    "causal with lengths of 0": {
        "q": (3, 2, 300, 64),
        "q_lengths": [140, 0, 9],
        "kv_lengths": [130, 300, 0],
        "causal": True,
    },
    "key lengths alone": {"kv_lengths": [128, 5]},
    "a shared bias": UNEVEN | {"bias": (50, 77)},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(variant):
    Heads("float16", **VARIANTS[variant]).check()


@pytest.mark.parametrize(
    "settings",
    [
        {"bias": (4, 128, 128)},
        {"bias": (2, 4, 128, 128), "causal": True},
        {"bias": (2, 1, 128, 128), "kv_lengths": [100, 7]},
        UNEVEN | {"bias": (50, 77)},
    ],
)
def test_bias_gradient(settings):
    assert Heads("float16", **settings).check(bias_gradient=True)._fields[3] == "dbias"


@pytest.mark.needs("bfloat16")
def test_inference():
    heads = Heads("bfloat16", causal=True)
    assert_close(cudnn.attention(**heads.gpu, causal=True), heads.y, "bfloat16")


@pytest.mark.needs("bfloat16")
def test_a_deterministic_gradient_repeats():
    heads = Heads("bfloat16", (1, 4, 640, 64), (1, 2, 640, 64))
    first, second = (heads.check(deterministic=True) for _ in range(2))
    assert all(np.array_equal(a.get(), b.get()) for a, b in zip(first, second, strict=True))


@pytest.mark.needs("attention")
def test_plans_from_disk_need_no_search(monkeypatch):
    cudnn.load().require("attention")
    heads = Heads("float16", (1, 2, 128, 64), scale=0.4, causal=True)
    heads.check()
    monkeypatch.delattr(search.Search, "along")
    if not has_fault("compiled_json"):
        monkeypatch.delattr(engines, "configurations")
    afresh(heads.check)


def test_a_tuned_plan_can_be_captured():
    heads = Heads("float16", (1, 2, 64, 32), kv_lengths=[40])
    plan, out = cudnn.attention.plan(**heads.gpu, tune=True), to_device(heads.dy, "float16")
    with cudnn.capture() as recording:
        plan(**heads.gpu, out=out)
    recording.replay()
    assert_close(out, heads.y, "float16")


@pytest.mark.needs("bfloat16")
def test_views_of_one_projection_need_no_copy():
    heads = Heads("bfloat16", causal=True)
    packed = torch.stack([each.detach().transpose(1, 2) for each in heads.host.values()], 2)
    q, k, v = packed.to("cuda", torch.bfloat16).permute(2, 0, 3, 1, 4)
    plan = cudnn.attention.plan(q, k, v, causal=True, training=True)
    y, logsumexp = plan(q, k, v)
    assert_close(y, heads.y, "bfloat16")
    assert y.transpose(1, 2).is_contiguous()
    dy = torch.empty_like(y).copy_(torch.tensor(heads.dy))
    backward = plan.backward()
    heads.check_gradients(backward(dy, q, k, v, y, logsumexp))
    assert plan.fused == cudnn.load().features.attention
    assert not plan.fused or not {"move", "cudnnTransformTensor"} & {
        *f"{plan.engine} {backward.engine}".split()
    }


@pytest.mark.needs("bfloat16")
def test_gradients_fill_one_packed_array_past_the_lengths():
    heads = Heads("bfloat16", kv_lengths=[0, 70])
    forward = cudnn.attention(**heads.gpu, training=True)
    packed = torch.full((2, 128, 3, 4, 64), np.nan, dtype=torch.bfloat16, device="cuda")
    dy, out = to_device(heads.dy, "bfloat16"), tuple(packed.permute(2, 0, 3, 1, 4))
    heads.check_gradients(cudnn.attention_backward(dy, **heads.gpu, **forward._asdict(), out=out))


def test_heads_with_gaps_are_copied():
    heads = Heads("float16")
    q, k, v = (each.detach().to("cuda", torch.float16) for each in heads.host.values())
    out = torch.empty_like(q.mT.contiguous()).mT
    cudnn.attention(q.mT.contiguous().mT, k, v, out=out)
    assert_close(out, heads.y, "float16")
