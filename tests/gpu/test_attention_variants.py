"""Masks, modifiers, pages and packed sequences, by each engine, against the definition."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._ops.attention import scores
from cudnn_ffi._planning.trial import Trial
from cudnn_ffi._tensors.dtypes import LARGEST
from cudnn_ffi._verify.families import attention
from tests.gpu.support import (
    afresh,
    assert_close,
    cupy,
    functional,
    has_fault,
    leaf,
    random,
    to_host,
)
from tests.gpu.test_faults import checked

Q, KV = (2, 4, 100, 64), (2, 2, 300, 64)
VARIANTS = {
    "bottom right": {"causal": "bottom_right"},
    "a chunk of a prefill": {
        "causal": "bottom_right",
        "q_lengths": [100, 7],
        "kv_lengths": [250, 3],
    },
    "a causal window": {"causal": True, "window": (17, 0)},
    "a window at the end": {
        "causal": "bottom_right",
        "window": (130, None),
        "kv_lengths": [300, 9],
    },
    "a window on both sides": {"window": (3, 70)},
    "a cap": {"softcap": 2.0, "causal": True},
}


def drawn(case, q=Q, kv=KV):
    return {"q": case.normal(q), "k": case.normal(kv), "v": case.normal(kv)}


def check(case, at):
    attention.check(case, at, at, lambda name, values: values)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant(variant):
    case = checked("float16", engines=2)
    check(case, drawn(case) | VARIANTS[variant])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", ["alibi", "sinks"])
@pytest.mark.parametrize("queries", [1, 100])
def test_an_array_for_each_head(name, causal, queries):
    case = checked("float16")
    at = drawn(case, (2, 4, queries, 64)) | {"causal": causal and "bottom_right"}
    check(case, at | {name: case.tensor([0.5, 0.1, 0.02, 0], "float32")})


@pytest.mark.parametrize("shape", [(2, 1, 1, 300), (100, 1), (4, 100, 300)], ids=str)
def test_a_mask_and_a_bias_broadcast_and_a_row_with_no_key_gives_zero(shape):
    case = checked("float16")
    mask = case.normal(shape).data > 0
    mask[0] = False
    check(case, drawn(case) | {"mask": case.tensor(mask, "bool"), "bias": case.normal(shape)})


@pytest.mark.parametrize(("dtype", "head"), [("float32", 64), ("float16", 20), ("float16", 300)])
def test_any_type_and_head_size(dtype, head):
    case = checked(dtype)
    check(case, drawn(case, (1, 2, 70, head), (1, 1, 90, head)) | {"causal": True})


@pytest.mark.parametrize("kind", ["packed", "paged", "dropout", "rope"])
@pytest.mark.needs("bfloat16")
def test_random_cases(kind):
    case = checked("bfloat16")
    for _ in range(5):
        getattr(attention, kind)(case)


def test_separate_calls_take_a_few_queries_at_a_time(monkeypatch):
    monkeypatch.setattr(scores, "SCORES_AT_ONCE", 300 * 33)
    case = checked("float32", api="legacy")
    at = drawn(case) | VARIANTS["a chunk of a prefill"] | {"bias": case.normal([300])}
    afresh(lambda: check(checked("float32", api="legacy"), at))


def test_a_sequence_with_keys_but_no_queries():
    case = checked("float16", engines=2)
    check(case, drawn(case) | {"q_lengths": [0, 40]})


@pytest.mark.parametrize("api", [None, pytest.param("graph", marks=pytest.mark.needs("attention"))])
def test_only_a_flash_engine_shares_its_draws(api):
    """The identity for v shows which weights were kept."""
    q, state = cudnn.to_device(np.zeros((2, 2, 64, 64)), "float16"), cudnn.dropout_state(0)
    v = cudnn.to_device(np.broadcast_to(np.eye(64), q.shape), "float16")
    y, *_ = cudnn.attention(q, q, v, dropout=0.5, state=state, api=api)
    is_kept = y.get() != 0
    if api and has_fault("attention_shared_draws"):
        assert (is_kept[:, :, ::8] == is_kept[:, :, 2::8]).all()
    else:
        attention.check_draws(is_kept, np.ones_like(is_kept), 0.5)


@pytest.mark.parametrize("api", [None, pytest.param("graph", marks=pytest.mark.needs("attention"))])
def test_a_replay_draws_new_dropout(api):
    q, state = cudnn.to_device(random((1, 2, 64, 64)), "float16"), cudnn.dropout_state(0)
    y, *_ = cudnn.attention(q, q, q, dropout=0.5, state=state, api=api)
    with cudnn.capture() as recording:
        cudnn.attention(q, q, q, dropout=0.5, state=state, out=y, api=api)
    first, second = (recording.replay() or y.get() for _ in range(2))
    assert np.isfinite(first).all() and (first != second).mean() > 0.5


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_hidden_rows_and_tiles_need_no_trial(name, caplog):
    values, seen = random((1, 2, 256, 64), "float16"), np.ones((256, 256), bool)
    seen[:3] = seen[:, :130] = False
    given = seen if name == "mask" else np.where(seen, 0, -np.inf).astype("float16")
    y = cudnn.attention(*[cupy.asarray(values, "float16")] * 3, **{name: cupy.asarray(given)})
    keys = leaf(values[:, :, 130:])
    expected = to_host(functional.scaled_dot_product_attention(leaf(values), keys, keys))
    expected[:, :, :3] = 0
    assert_close(y, expected, "float16")
    assert not caplog.records


def test_changing_lengths_share_their_engines_and_trials(monkeypatch):
    trials, objection = [], Trial.objection
    monkeypatch.setattr(Trial, "objection", lambda *a: trials.append(a) or objection(*a))
    for length in np.random.default_rng(0).integers(2, 700, 20):
        values = random((1, 3, length, 48), "float16")
        q = cudnn.to_device(values, "float16")
        expected = functional.scaled_dot_product_attention(*[leaf(values)] * 3, is_causal=True)
        assert_close(cudnn.attention(q, q, q, causal=True), expected, "float16")
    assert len(trials) <= 5


def test_a_growing_slice_of_a_cache_reads_nothing_past_its_end():
    q, keys = random((2, 4, 1, 64), "float16"), random((2, 4, 140, 64), "float16")
    cache = cupy.full(keys.shape, np.nan, "float16")
    for length in range(122, 134):
        cache[:, :, :length] = cupy.asarray(known := keys[:, :, :length])
        found = cudnn.attention(cupy.asarray(q, "float16"), *[cache[:, :, :length]] * 2)
        expected = functional.scaled_dot_product_attention(*map(leaf, (q, known, known)))
        assert_close(found, expected, "float16")


def test_changing_rows_of_products_and_norms():
    w, bias = random((64, 64), "float16") / 8, random(64, "float16")
    arrays = [cudnn.to_device(each, "float16") for each in (w, bias)]
    for rows in (40, 1, 7, 129, 3, 128, 600):
        x = cudnn.to_device(values := random((2, rows, 64), "float16"), "float16")
        product = cudnn.matmul(x, *arrays, activation="tanh")
        assert_close(product, np.tanh(values @ w + bias), "float16")
        normalised = values / np.sqrt(np.mean(values**2, 2, keepdims=True) + 1e-5)
        assert_close(cudnn.rms_norm(x, arrays[1]), normalised * bias, "float16")


@pytest.mark.parametrize("turned", ["q", "k", "v", "y", "dy", "dq", "dk", "dv"])
def test_one_array_with_its_heads_inside_its_tokens(turned, caplog):
    """No engine may be dropped."""
    values = {n: random((2, 4, 128, 64), "float16", i) for i, n in enumerate([*"qkv", "dy"])}
    at = {}
    for name in (*values, "y", "dq", "dk", "dv"):
        array = cupy.zeros((2, 128, 4, 64), "float16").swapaxes(1, 2)
        at[name] = array if name == turned else cupy.ascontiguousarray(array)
        at[name][:] = cupy.asarray(values.get(name, 0), "float16")
    arrays, leaves = [at[n] for n in "qkv"], [leaf(values[n]) for n in "qkv"]
    expected = functional.scaled_dot_product_attention(*leaves)
    expected.backward(leaf(values["dy"]))
    logsumexp, out = cupy.empty((2, 4, 128), "float32"), [at[f"d{n}"] for n in "qkv"]
    cudnn.attention(*arrays, training=True, out=(at["y"], logsumexp))
    cudnn.attention_backward(at["dy"], *arrays, at["y"], logsumexp, out=out)
    for found, right in zip([at["y"], *out], [expected, *(n.grad for n in leaves)], strict=True):
        assert_close(found, right, "float16")
    assert not caplog.records


@pytest.mark.needs("bfloat16")
def test_a_row_of_the_lowest_bfloat16_gives_the_mean_of_the_values():
    q, v = (random((1, 2, 128, 64), "bfloat16", seed) for seed in range(2))
    bias = np.zeros((128, 128))
    bias[3], bias[4] = -LARGEST["bfloat16"], -np.inf
    q, v, bias, values = *(cudnn.to_device(each, "bfloat16") for each in (q, v, bias)), v
    y = cudnn.cast(cudnn.attention(q, q, v, bias=bias), "float32").get()
    np.testing.assert_allclose(y[:, :, 3], values.mean(2), atol=4e-3)
    assert not y[:, :, 4].any()


def test_the_gradient_with_a_bias_passes_its_trial(caplog):
    q, bias = cudnn.TensorSpec((1, 2, 128, 64), "float16"), cudnn.TensorSpec((128, 128), "float16")
    forward = cudnn.attention.plan(q, q, q, bias=bias, training=True)
    assert forward.backward().fused == forward.fused and not caplog.records
