"""Bad calls of attention's variants and of the quantised operations, refused before any GPU."""

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._ops.attention.band import Band
from tests.graph.cases import half, single

Q, TOKENS, PAGES = half(2, 4, 16, 32), half(30, 4, 32), half(5, 4, 8, 32)
BYTES, FP8 = TensorSpec((8, 8), "int8"), TensorSpec((2, 4, 16, 32), "e4m3")
PACKED = dict.fromkeys("qkv", TOKENS) | {"q_offsets": [0, 10, 30], "kv_offsets": [0, 10, 30]}
PAGED = {"k": PAGES, "v": PAGES, "page_table": [[0, 1], [2, 3]], "kv_lengths": [9, 16]}
GOOD = {
    "attention": dict.fromkeys("qkv", Q),
    "attention_backward": dict.fromkeys(["dy", *"qkvy"], Q) | {"logsumexp": single(2, 4, 16)},
    "rope": {"x": Q, "cos": single(16, 16), "sin": single(16, 16)},
    "put": {"x": Q, "indices": TensorSpec(1, "int32"), "slices": half(1, 4, 16, 32)},
    "matmul": {"a": BYTES, "b": BYTES},
    "conv": dict.fromkeys("xw", TensorSpec((8, 8, 3), "int8")),
    "grouped_matmul": {"a": half(6, 8), "b": half(2, 8, 4), "offsets": [0, 2, 6]},
    "causal_conv": {"x": half(2, 3, 9), "w": half(3, 4)},
}


@pytest.mark.parametrize(
    ("name", "changes", "error", "message"),
    [
        ("attention", {"causal": "bottom"}, ValueError, "causal must be one of"),
        ("attention", {"window": 5}, ValueError, r"window must be \(left, right\)"),
        ("attention", {"window": (-1, 0)}, ValueError, "window must be at least 0"),
        ("attention", {"mask": half(16, 16)}, TypeError, "mask must be bool"),
        ("attention", {"mask": TensorSpec(15, "bool")}, ValueError, "mask must have shape"),
        ("attention", {"softcap": 0}, ValueError, "softcap must be positive"),
        ("attention", {"alibi": single(3)}, ValueError, "alibi must have shape"),
        ("attention", {"sinks": half(4)}, TypeError, "sinks must be float32"),
        ("attention", {"dropout": 0.1}, ValueError, "dropout needs state="),
        ("attention", {"dropout": 1}, ValueError, "dropout must be below 1"),
        ("attention", {"kv_lengths": [3, 17]}, ValueError, "kv_lengths must be at most 16"),
        ("attention", {"q_lengths": [3]}, ValueError, "each of 2 sequences"),
        ("attention", {"q_offsets": [0, 1, 2]}, ValueError, "q must have 3 axes"),
        ("attention", PACKED | {"q_offsets": [0, 31, 30]}, ValueError, "q_offsets must rise"),
        ("attention", PACKED | {"kv_offsets": [0, 30]}, ValueError, "for the 2 sequences of q"),
        ("attention", PACKED | {"max_length": 19}, ValueError, "sequence of 20, over max_length"),
        (
            "attention",
            PACKED | {"q_offsets": TensorSpec(3, "int32")},
            ValueError,
            "max_length must",
        ),
        (
            "attention",
            PACKED | {"q_lengths": [1, 1]},
            ValueError,
            "q_offsets or q_lengths, not both",
        ),
        ("attention", PACKED | {"bias": half(1)}, ValueError, "packed sequences take no bias"),
        ("attention", PAGED | {"kv_lengths": None}, ValueError, "page_table needs kv_lengths"),
        ("attention", PAGED | {"page_table": [[0, 5], [2, 3]]}, ValueError, "2 of pages 0 to 4"),
        ("attention", PAGED | {"page_table": [[0], [2, 3]]}, ValueError, "2 of pages 0 to 4"),
        ("attention", PAGED | {"training": True}, ValueError, "pages has no gradient"),
        ("attention", dict.fromkeys("qkv", FP8) | {"training": True}, TypeError, "FP8 data has no"),
        ("attention", {"v_scale": 2}, TypeError, "v_scale is for FP8"),
        ("attention_backward", {"dropout": 0.1}, ValueError, "dropout needs the reserve"),
        ("rope", dict.fromkeys(("cos", "sin"), single(16, 32)), ValueError, "at most half as many"),
        ("rope", dict.fromkeys(("cos", "sin"), single(9, 16)), ValueError, "cos must have shape"),
        ("put", {"slices": Q}, ValueError, "slices must have shape"),
        ("matmul", {"b": TensorSpec((8, 8), "e5m2")}, TypeError, "b must be int8"),
        ("matmul", {"a_scale": 2, "out_dtype": "int32"}, TypeError, "sums of int8 alone"),
        ("matmul", {"a_scale": single(8)}, ValueError, "a_scale must have shape"),
        ("matmul", {"b_scale": -1}, ValueError, "b_scale must be positive"),
        ("matmul", {"a": half(8, 8), "b": half(8, 8), "b_scale": 2}, TypeError, "scales are for"),
        ("matmul", {"a": half(8, 8), "b_scale": half(3, 8)}, ValueError, "the blocks divide 8"),
        ("matmul", {"a": half(8, 16), "b_bits": 4}, TypeError, "b must be uint8"),
        ("matmul", {"b_bits": 3}, ValueError, "b_bits must be 4"),
        ("conv", {"w_scale": single(7)}, ValueError, "w_scale must have shape"),
        ("conv", dict.fromkeys("xw", half(8, 8, 3)) | {"x_scale": 2}, TypeError, "x_scale is for"),
        ("grouped_matmul", {"offsets": [0, 7, 6]}, ValueError, "3 that rise from 0 to 6"),
        ("causal_conv", {"w": half(4, 4)}, ValueError, r"\(C, window\)"),
        ("causal_conv", {"activation": "relu"}, ValueError, "activation must be one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_names_its_cause(name, changes, error, message):
    with pytest.raises(error, match=message):
        getattr(cudnn, name).plan(**GOOD[name] | changes)


def test_a_simpler_band_shows_the_same_keys():
    def seen(band, queries, keys):
        shift = (keys - queries) * band.from_end
        left, right = (9 if n is None else n for n in (band.left, band.right))
        return [-left <= j - i - shift <= right for i in range(queries) for j in range(keys)]

    bounds, sizes = [None, *range(5)], range(1, 5)
    for band in (Band(a, b, end) for a in bounds for b in bounds for end in (False, True)):
        for queries, keys in ((m, n) for m in sizes for n in sizes):
            simpler = band.simplified(queries, keys, False, False)
            assert seen(simpler, queries, keys) == seen(band, queries, keys)
