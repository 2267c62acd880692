"""Attention with its masks and modifiers, on padded, packed and paged arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import cudnn_ffi as cudnn
from cudnn_ffi._tensors.dtypes import compute_dtype
from cudnn_ffi._verify.case import Case
from cudnn_ffi._verify.tape import Data, Tensor, concatenate, gradients, where

_HIDDEN = -1e30
_OF_QUERIES = "q", "y", "dy", "dq", "logsumexp"
_OF_KEYS = "k", "v", "dk", "dv"


def defined(at: dict[str, Any], kept: Any = 1) -> tuple[Tensor, Data]:
    """y and logsumexp for padded arrays. `kept` has the factors of dropout."""
    q, k, v = at["q"], at["k"], at["v"]
    (batch, heads, queries, head), keys = q.shape, k.shape[2]
    of_query = np.arange(heads) // (heads // k.shape[1])
    scores = q @ k[:, of_query].swapaxes() * at.get("scale", head**-0.5)
    if cap := at.get("softcap"):
        scores = scores.mapped(cap * (t := np.tanh(scores.data / cap)), 1 - t * t)
    scores += at.get("bias", 0)

    query, key = np.arange(queries)[:, None], np.arange(keys)
    q_ends, k_ends = (
        np.reshape(getattr(given := at.get(name, [n] * batch), "data", given), (-1, 1, 1, 1))
        for name, n in (("q_lengths", queries), ("kv_lengths", keys))
    )
    shift = k_ends - q_ends if at.get("causal") == "bottom_right" else 0
    ahead = key - query - shift
    left, right = (np.inf if n is None else n for n in at.get("window", (None, None)))
    sees = (query < q_ends) & (key < k_ends) & (-left <= ahead) & (ahead <= right)
    sees = sees & ((ahead <= 0) | (not at.get("causal"))) & (scores.data > -np.inf)
    sees = sees & (at["mask"].data != 0) if "mask" in at else sees
    if "alibi" in at:
        scores -= at["alibi"].data.reshape(-1, 1, 1) * abs(ahead)

    rivals = scores = where(sees, scores, _HIDDEN)
    if "sinks" in at:
        rivals = concatenate(
            [scores, at["sinks"].reshape(-1, 1, 1) + np.zeros(sees[..., :1].shape)], 3
        )
    logsumexp = rivals.logsumexp(-1)
    y = ((scores - logsumexp).exp() * (sees * kept)) @ v[:, of_query]
    return y, np.where(sees.any(-1), logsumexp.data[..., 0], np.nan)


def heads(case: Case, most: int = 256) -> dict[str, Any]:
    case.dtype = case.pick("float16", "float16", "bfloat16", "bfloat16", "float32")
    case.engines, case.layout = case.pick(1, 1, 1, 2), case.layout.replace("NHWC", "NCHW")
    batch, shared, group, is_round = case.size(3), case.size(2), case.size(3), case.chance(0.5)
    queries, keys = (
        min(case.pick(64, 128, 256) if is_round else case.size(129), most) for _ in range(2)
    )
    keys = queries if case.chance(0.4) else keys
    head = case.pick(64, 64, 128, case.pick(5, 8, 20, 32, 40, 192, 264))
    q = case.normal((batch, shared * group, queries, head))
    k, v = (case.normal((batch, shared, keys, n)) for n in (head, case.pick(head, head, 64)))
    return {"q": q, "k": k, "v": v, "scale": head**-0.5}


def _modify(case: Case, at: dict[str, Any], takes_arrays: bool = True) -> None:
    full = *at["q"].shape[:3], at["k"].shape[2]
    at["causal"] = case.pick(False, False, True, True, "bottom_right")
    if case.chance(0.25):
        at["window"] = case.pick(None, 0, 7, 70), case.pick(None, 0, 0, 5)
    if case.chance(0.12):
        at["softcap"] = case.pick(1.5, 30.0)
    if case.chance(0.12):
        at["alibi"] = case.tensor(case.rng.uniform(0, 0.2, full[1]), "float32")
    if case.chance(0.15):
        at["sinks"] = case.normal([full[1]], 2, "float32")
    for name in ("bias", "mask"):
        if takes_arrays and case.chance(0.2):
            choices = [(1, n, n, n) if axis > 1 else (1, n) for axis, n in enumerate(full)]
            shape = [case.pick(*sizes) for sizes in choices]
            at[name] = case.normal(shape[1:] if shape[0] == 1 else shape)
    if "mask" in at:
        at["mask"] = case.tensor(at["mask"].data > case.pick(-1, 1.5), "bool")
    if "bias" in at and case.chance(0.2):
        at["bias"].data[at["bias"].data > 1] = -np.inf


def _counts(case: Case, values: Data) -> Any:
    """On the host or on the GPU."""
    return values.tolist() if case.chance(0.5) else case.tensor(values, "int32")


def check(case: Case, at: dict[str, Any], given: dict[str, Any], form: Any, kept: Any = 1) -> None:
    """`given` are the arguments, in which `form(name, values)` is how a padded array appears."""
    (y, logsumexp), (q, k) = defined(at, kept), (at["q"].data, at["k"].data)
    expected = {"y": form("y", y.data), "logsumexp": form("logsumexp", logsumexp)}
    saved = case.check(cudnn.attention, given | {"training": True}, expected, sizes={"y": 0.5})

    names = ["q", "k", "v"]
    if "bias" in at and case.chance(0.5):
        names.append("bias")
    if "sinks" in at:
        names.append("sinks")
    found = gradients([(y, dy := case.normal(y.shape))], *(at[name] for name in names))
    expected = {f"d{n}": form(f"d{n}", each) for n, each in zip(names, found, strict=True)}
    # Each score's gradient is a difference of sums over the head, rounded before it is multiplied.
    terms = (q[0, ..., 0].size / k.shape[1] / min(k.shape[2], 16)) ** 0.5 + 1
    # The sums are over the head of v, but the scale makes up only for that of q.
    excess = max(y.shape[3] / q.shape[3], 1) ** 0.5
    sizes = {
        "dq": excess * abs(k).mean((0, 1, 2)) + 0.5,
        "dk": excess * terms * abs(q).mean((0, 1, 2)) + 0.5,
    }
    sizes |= {"dv": terms, "dsinks": (y.data.size / q.shape[1]) ** 0.5}
    if "bias" in at:
        sizes["dbias"] = (
            max(y.shape[3], q.shape[3]) * q[..., 0].size * k.shape[2] / at["bias"].data.size
        ) ** 0.5
    switches = {"bias_gradient": "bias" in names, "deterministic": case.chance(0.2)}
    arguments = given | saved | switches | {"dy": case.tensor(form("dy", dy.data)), "state": None}
    case.check(cudnn.attention_backward, arguments, expected, sizes=sizes)


def padded(case: Case) -> None:
    _modify(case, at := heads(case))
    if case.dtype != "float32" and case.chance(0.15):  # every score is far below 0
        at["q"].data[..., 0], at["k"].data[..., 0] = 8, -100
    for name, array in (("q_lengths", at["q"]), ("kv_lengths", at["k"])):
        if case.chance(0.2):
            at[name] = _counts(case, case.rng.integers(0, array.shape[2] + 1, array.shape[0]))
    check(case, at, at, lambda name, values: values)


def _lengths(case: Case, array: Tensor) -> Data:
    lengths = case.rng.integers(0, array.shape[2] + 1, array.shape[0])
    lengths[case.between(0, len(lengths) - 1)] = array.shape[2]
    return lengths


def _tokens(values: Data, lengths: Data) -> Data:
    return np.asarray(values.swapaxes(1, 2)[np.arange(values.shape[2]) < lengths[:, None]])


def packed(case: Case) -> None:
    _modify(case, at := heads(case), takes_arrays=False)
    q_lengths, kv_lengths = _lengths(case, at["q"]), _lengths(case, at["k"])

    def form(name: str, values: Data) -> Data:
        lengths = q_lengths if name in _OF_QUERIES else kv_lengths
        return _tokens(values, lengths) if name in (*_OF_QUERIES, *_OF_KEYS) else values

    given = at | {name: case.tensor(form(name, at[name].data)) for name in "qkv"}
    for name, lengths in (("q_offsets", q_lengths), ("kv_offsets", kv_lengths)):
        given[name] = _counts(case, np.r_[0, lengths.cumsum()])
        if isinstance(given[name], Tensor):
            given["max_length"] = at["q"].shape[2], at["k"].shape[2]
    check(
        case, at | {"q_lengths": q_lengths.tolist(), "kv_lengths": kv_lengths.tolist()}, given, form
    )


def paged(case: Case) -> None:
    at, size, count = heads(case, 64), case.pick(1, 4, 16, 16, 64, 12), case.between(1, 5)
    (batch, shared), pool = at["k"].shape[:2], {}
    table = case.rng.permutation(batch * count + 2)[: batch * count].reshape(batch, count)
    for name in "kv":
        pool[name] = case.normal((table.size + 2, shared, size, head := at[name].shape[3]))
        at[name] = case.tensor(
            pool[name].data[table].swapaxes(1, 2).reshape(batch, shared, -1, head)
        )
    _modify(case, at, takes_arrays=False)
    at["kv_lengths"] = _counts(case, case.rng.integers(0, size * count + 1, batch))
    given, lengths = at | pool | {"page_table": _counts(case, table)}, _lengths(case, at["q"])
    if case.chance(0.7):
        expected = defined(at)[0].data
    else:
        expected = _tokens(defined(at | {"q_lengths": lengths.tolist()})[0].data, lengths)
        given["q"] = case.tensor(_tokens(at["q"].data, lengths))
        given["q_offsets"] = [0, *lengths.cumsum().tolist()]
    case.check(cudnn.attention, given, {"y": expected}, sizes={"y": 0.5})


def check_draws(is_kept: Data, is_seen: Data, probability: float) -> None:
    """The right share is kept, whatever became of the neighbours. The bounds are six deviations."""
    drawn = is_kept[is_seen]
    if abs(drawn.mean() - (1 - probability)) > 3 / drawn.size**0.5:
        raise AssertionError(f"dropout={probability} kept {drawn.mean():.3f} of {drawn.size}")
    for (axis, name), gap in itertools.product([(-2, "queries"), (-1, "keys")], (1, 2, 4, 8)):
        kept, seen = is_kept.swapaxes(axis, 0), is_seen.swapaxes(axis, 0)
        pairs = (kept[gap:] & kept[:-gap])[seen[gap:] & seen[:-gap]]
        if pairs.size and abs(pairs.mean() - (1 - probability) ** 2) > 5.2 / pairs.size**0.5:
            raise AssertionError(
                f"dropout={probability} kept {pairs.mean():.3f} of {pairs.size} pairs "
                f"{gap} {name} apart"
            )


def dropout(case: Case) -> None:
    """With equal scores and the identity for v, the result shows what a state draws."""
    at, probability = heads(case, 64), case.pick(0.1, 0.5)
    case.engines, case.scalars = 1, "planned"  # which keeps all calls on one route
    shape = *at["k"].shape[:3], 64
    at |= {"v": case.normal(shape), "causal": case.chance(0.5), "dropout": probability}
    at["api"] = case.api
    at["state"] = Tensor(cudnn.dropout_state(case.between(0, 9)).get(), dtype="uint8")
    identity = case.tensor(np.broadcast_to(np.eye(shape[2], 64), shape))
    shown = at | {"q": case.tensor(at["q"].data * 0), "v": identity}
    weights = defined(shown)[0].data
    y = case.check(cudnn.attention, shown | {"training": True}, {"y": weights * np.nan})["y"]
    is_kept, is_seen = y.data != 0, weights != 0
    if case.api == "graph":
        # Queries 2, 4 and 6 places on repeat a mask: the fault "attention_shared_draws".
        is_first = np.arange(is_kept.shape[2]) % 8 < 2
        check_draws(is_kept[:, :, is_first], is_seen[:, :, is_first], probability)
    else:
        check_draws(is_kept, is_seen, probability)
    kept = is_kept[..., : shape[2]] / (1 - probability)
    check(case, at, at, lambda name, values: values, kept)


def rope(case: Case) -> None:
    pairs, interleaved = case.size(33), case.chance(0.5)
    x = case.normal((*case.shape(case.between(0, 3), 300), 2 * pairs + case.pick(0, 0, 3)))
    angles = case.rng.uniform(0, 7, [*(case.pick(1, n) for n in x.shape[:-1]), pairs])
    dtype = case.pick(case.dtype, compute_dtype(case.dtype))
    cos, sin = (case.tensor(each(angles), dtype) for each in (np.cos, np.sin))
    firsts = np.arange(pairs) * (2 if interleaved else 1)
    seconds = firsts + (1 if interleaved else pairs)
    a, b = x[..., firsts], x[..., seconds]
    turned = concatenate([a * cos - b * sin, b * cos + a * sin, x[..., 2 * pairs :]], -1)
    y = turned[..., np.argsort(np.r_[firsts, seconds, 2 * pairs : x.shape[-1]])]
    settings = {"cos": cos, "sin": sin, "interleaved": interleaved}
    case.check(cudnn.rope, {"x": x, **settings}, {"y": y})
    (dx,) = gradients([(y, dy := case.normal(y.shape))], x)
    case.check(cudnn.rope_backward, {"dy": dy, **settings}, {"dx": dx})
