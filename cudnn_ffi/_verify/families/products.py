"""Matrix products and attention."""

from __future__ import annotations

from typing import Any

import numpy as np

import cudnn_ffi as cudnn
from cudnn_ffi._verify.case import Case
from cudnn_ffi._verify.families.elementwise import activated
from cudnn_ffi._verify.tape import Tensor, gradients, where

_HIDDEN = -1e30


def factors(case: Case) -> tuple[Tensor, Tensor]:
    """Two stacks of matrices whose product is near 1."""
    case.without("float64")
    case.layout = case.layout.replace("NHWC", "NCHW")
    is_round = case.chance(0.6)
    m, k, n = (case.pick(8, 16, 24, 64, 128) if is_round else case.size(100) for _ in range(3))
    batch = case.shape(case.between(0, 2), 6)
    a, b = ([1 if case.chance(0.2) else size for size in batch] for _ in range(2))
    return case.normal((*a, m, k)), case.normal((*b[case.between(0, len(b)) :], k, n), k**-0.5)


def matmul(case: Case) -> None:
    a, b = factors(case)
    case.engines = case.pick(1, 1, 2, 3)
    inputs = {"a": a, "b": b} | ({"bias": case.normal(b.shape[-1:])} if case.chance(0.5) else {})
    activation = case.pick(None, None, "relu", case.pick("sigmoid", "tanh", "elu", "swish", "gelu"))
    if case.aside.random() < 0.3:
        inputs["residual"] = case.perhaps_broadcast(case.normal((a @ b).shape))
    if activation == "relu":  # exact sums, which no rounding takes past the kink
        inputs = {name: case.tensor(np.sign(each.data) / 2) for name, each in inputs.items()}
        inputs["a"].data[..., 0] /= 2  # so that none is 0, which an FFT would round either way
    linear = inputs["a"] @ inputs["b"] + inputs.get("bias", 0) + inputs.get("residual", 0)
    dtype, sizes = case.perhaps_wide(), {"y": max(1, linear.data.std())}
    y, dy = activated(linear, activation), case.normal(linear.shape, dtype=dtype)
    arguments: dict[str, Any] = {**inputs, "activation": activation}
    case.check(
        cudnn.matmul, arguments | {"out_dtype": dtype}, {"y": y}, sizes=sizes, out_dtype=dtype
    )
    found = gradients([(y, dy)], *inputs.values())
    expected = {f"d{name}": gradient for name, gradient in zip(inputs, found, strict=True)}
    terms = dy.data.size * a.shape[-1]
    sizes = {
        "da": (terms / a.data.size) ** 0.5 * abs(inputs["b"].data).mean() * 2,
        "db": (terms / b.data.size) ** 0.5 * 2,
        "dbias": (dy.data.size / dy.shape[-1]) ** 0.5 * 2,
        "dresidual": (dy.data.size / found[-1].size) ** 0.5 * 2,
    }
    arguments |= {"dy": dy, "out_dtype": case.perhaps_wide()}
    case.check(cudnn.matmul_backward, arguments, expected, sizes=sizes)


def attention(case: Case) -> None:
    case.dtype, case.engines = case.pick("float16", "bfloat16"), case.pick(1, 1, 1, 2)
    case.layout = case.layout.replace("NHWC", "NCHW")
    batch, shared, group = case.size(3), case.size(2), case.size(3)
    is_round = case.chance(0.5)
    queries, keys = (case.pick(64, 128, 256) if is_round else case.size(129) for _ in range(2))
    keys = queries if case.chance(0.4) else keys
    head = case.pick(64, 64, 128, case.pick(8, 32, 40, 192))
    q = case.normal((batch, shared * group, queries, head))
    k, v = (case.normal((batch, shared, keys, n)) for n in (head, case.pick(head, head, 64)))
    is_far = case.chance(0.15)  # every score is far below 0
    if is_far:
        q.data[..., 0], k.data[..., 0] = 8, -100
    inputs, of_query = {"q": q, "k": k, "v": v}, np.arange(shared * group) // group
    scores = q @ k[:, of_query].swapaxes() * head**-0.5
    if case.chance(0.25):
        leading = [case.pick(1, n) for n in q.shape[:2]]
        inputs["bias"] = case.normal((*leading, queries, keys))
        scores += inputs["bias"]

    settings: dict[str, Any] = {"causal": case.chance(0.4), "scale": head**-0.5}
    query, key = np.arange(queries)[:, None], np.arange(keys)
    sees = np.broadcast_to((key <= query) | (not settings["causal"]), scores.shape)
    for name, index in (("q_lengths", query), ("kv_lengths", key)):
        if case.chance(0.2):
            lengths = case.rng.integers(0, index.size + 1, batch)
            settings[name] = case.tensor(lengths, "int32")
            sees = sees & (index < lengths.reshape(-1, 1, 1, 1))
    scores = where(sees, scores, _HIDDEN)
    logsumexp = scores.logsumexp(-1)
    y = ((scores - logsumexp).exp() * sees) @ v[:, of_query]
    expected = {"y": y, "logsumexp": np.where(sees.any(-1), logsumexp.data[..., 0], np.nan)}
    arguments = inputs | settings
    saved = case.check(cudnn.attention, arguments | {"training": True}, expected, sizes={"y": 0.5})

    dy = case.normal(y.shape)
    if "bias" in inputs and not case.chance(0.5):
        del inputs["bias"]
    found = gradients([(y, dy)], *inputs.values())
    expected = {f"d{name}": gradient for name, gradient in zip(inputs, found, strict=True)}
    # Each score's gradient is a difference of sums over the head, rounded before it is multiplied.
    terms = (queries * group / min(keys, 16)) ** 0.5 + 1
    sizes = {
        "dq": abs(k.data).mean((0, 1, 2)) + 0.5,
        "dk": terms * abs(q.data).mean((0, 1, 2)) + 0.5,
    }
    sizes |= {"dv": terms, "dbias": head**0.5}
    switches = {"bias_gradient": "bias" in inputs, "deterministic": case.chance(0.2)}
    case.check(
        cudnn.attention_backward,
        {"dy": dy, **arguments, **saved, **switches},
        expected,
        sizes=sizes,
    )
