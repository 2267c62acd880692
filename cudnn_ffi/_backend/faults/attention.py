"""The flash engines of attention."""

from __future__ import annotations

from cudnn_ffi._backend.fault import Fault
from cudnn_ffi._backend.faults.common import (
    SEPARATE,
)

ROWS = {
    "attention_partial_tile": Fault(
        "The gradient of attention with very negative scores, where a length is no multiple of 128",
        "Full lengths are passed",
        "NaN on 9.14, 9.19 and 9.29",
    ),
    "attention_skips_empty": Fault(
        "Attention on a sequence of length 0",
        "Results are cleared first",
        "They are left unwritten on 9.19",
    ),
    "attention_unasked_keys": Fault(
        "The gradient of attention with shared heads, in a sequence that has keys but no queries",
        "Its `dk` and `dv` are cleared afterwards",
        "They are sums of unwritten workspace on 9.15.1 and 9.16.0",
    ),
    "attention_whole_tiles": Fault(
        "Attention with `q_lengths`, `kv_lengths` or a bias, with a length that is no multiple of "
        "64, or causal with unequal lengths",
        SEPARATE,
        "Wrong values on 8.9.7; cudnn-frontend 1.9 refuses most of it",
        before=(9,),
    ),
    "attention_odd_heads": Fault(
        "Attention with a head size that is no multiple of 64",
        SEPARATE,
        "Reported: cudnn-frontend 1.9 refuses it",
        before=(8, 9, 6),
    ),
    "attention_bias_gradient": Fault(
        "The gradient of a bias with lengths, or with a length that is no multiple of 64",
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
        before=(9, 5),
    ),
    "attention_shared_strides": Fault(
        "The gradient of attention, where `y` and `dy` have different strides",
        "They are copied to one layout",
        "`y` is read with the strides of `dy` on 8.9.7; PyTorch's MHA.cpp has it up to 9.5.0",
        before=(9, 5, 1),
    ),
    "attention_stray_rows": Fault(
        "The gradient of attention with `q_lengths` or `kv_lengths`",
        SEPARATE,
        "It writes past dq on 9.10.2",
        before=(9, 14),
    ),
    "attention_absent_statistics": Fault(
        "The `logsumexp` of a query past its length, or with no key",
        "A gradient by separate calls replaces NaN there",
        "NaN on 9.1.0",
        is_asked=False,
    ),
    "attention_one_causal_query": Fault(
        "Causal attention with one query",
        SEPARATE,
        "Reported: cudnn-frontend refuses it up to 9.9; NVIDIA's release notes for 9.18.1",
        before=(9, 19),
    ),
    "attention_one_query": Fault(
        "Attention with one query",
        SEPARATE,
        "Reported wrong from 9.19: PyTorch's issue 193893. cudnn-frontend refuses some up to 9.9",
        before=(9, 25, 1),
        gpus=(100, 119),
    ),
    "attention_one_query_alibi": Fault(
        "Attention with one query and `alibi`", SEPARATE, "Wrong values on 9.19"
    ),
    "attention_absent_query": Fault(
        "Attention with one query and `q_lengths`",
        SEPARATE,
        "A length of 0 is ignored on 9.14",
    ),
    "attention_one_key": Fault(
        "Attention with one key, or with over 65535 sequences or heads",
        SEPARATE,
        "Reported: PyTorch's sdp_utils.cpp refuses it",
    ),
    "attention_unequal_heads": Fault(
        "The gradient of attention with unequal head sizes of 128 or more, but for 192 with 128",
        SEPARATE,
        "Reported: Transformer Engine's fused_attn.cpp refuses it",
        since=(9, 11),
        gpus=(90, 90),
    ),
    "attention_deterministic_sm10": Fault(
        "A deterministic gradient of attention",
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
        before=(9, 18),
        gpus=(100, 109),
    ),
    "attention_deterministic_sm12": Fault(
        "A deterministic gradient of attention",
        SEPARATE,
        "Reported: Transformer Engine's fused_attn.cpp refuses it",
        gpus=(120, 129),
    ),
    "attention_sm12": Fault(
        "Attention",
        SEPARATE,
        "Reported: Transformer Engine's fused_attn.cpp refuses it",
        before=(9, 18, 1),
        gpus=(120, 129),
    ),
    "attention_wide_heads": Fault(
        "Attention with a head size over 256",
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
        before=(9, 10),
    ),
    "attention_early_variants": Fault(
        'Attention with a window, `causal="bottom_right"`, `softcap`, `alibi` or packed sequences',
        SEPARATE,
        "Reported: cudnn-frontend refuses many of them, by release",
        before=(9, 10, 2),
    ),
    "attention_empty_rows": Fault(
        "Attention with a mask or a bias, which can hide a whole tile of keys from a query",
        SEPARATE,
        "A query whose first 130 keys are hidden gives NaN on 9.1.0, as does one with no key",
        before=(9, 10, 2),
    ),
    "attention_lowest_bias": Fault(
        "Attention with a bias of bfloat16 or float32",
        "It is copied, and finite numbers are raised to -2.5e24",
        "A row that has only the lowest number gives 0 on 9.19, for the mean of the values",
    ),
    "attention_absorbed_statistics": Fault(
        "The gradient of attention with a bias of bfloat16, and no sinks",
        'Separate calls, unless `api="graph"`',
        "In a row that has only -1e9, the `logsumexp` has lost the digits that the engine needs",
    ),
    "attention_last_corner": Fault(
        '`causal="bottom_right"` with a bias, a mask, `alibi` or dropout',
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
    ),
    "attention_more_queries": Fault(
        'More queries than keys, with a window or `causal="bottom_right"`',
        SEPARATE,
        "Reported: cudnn-frontend refuses it without lengths",
    ),
    "attention_open_window": Fault(
        "A window with no right bound, over more than 1024 keys",
        SEPARATE,
        "Reported wrong: cudnn-frontend refuses it",
        since=(9, 14),
        before=(9, 14, 1),
    ),
    "attention_no_sinks": Fault(
        "Attention with sinks; on later releases too, if it has one query",
        "The results are scaled for them afterwards",
        "Reported: cudnn-frontend has them from 9.13",
        before=(9, 13),
    ),
    "attention_no_pages": Fault(
        "Attention on pages; on later releases too, if their size is no power of two",
        "They are gathered first",
        "Reported: cudnn-frontend has them from 9.5, and with any head size from 9.10",
        before=(9, 10, 2),
    ),
    "attention_packed_sm8": Fault(
        "Attention on packed sequences",
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
        before=(9, 18, 1),
        gpus=(80, 89),
        is_exact=True,
    ),
    **{
        f"attention_packed_statistics_{name}": Fault(
            "Attention on packed queries with a `logsumexp`, as training and sinks have",
            SEPARATE,
            "Reported: cudnn-frontend refuses it",
            gpus=gpus,
        )
        for name, gpus in (("sm8", (80, 89)), ("sm12", (120, 129)))
    },
    **{
        f"attention_cache_sm{gpu}": Fault(
            'Attention on a cache: with pages, one query or `causal="bottom_right"`',
            SEPARATE,
            "Reported: Transformer Engine's utils.py refuses it, on 8.9 for wrong values",
            gpus=(gpu, gpu),
        )
        for gpu in (89, 120)
    },
    "attention_dropout": Fault(
        "Attention with dropout",
        SEPARATE,
        "Reported: PyTorch's sdp_utils.cpp refuses it",
        since=(9, 11, 1),
        before=(9, 14),
    ),
    "attention_shared_draws": Fault(
        "Attention with dropout, by a flash engine",
        'Separate calls, unless `api="graph"`',
        "Queries 0, 2, 4 and 6 of each eight share a mask, as do the others, on 9.6.0 to 9.27.0",
        gpus=(90, 90),
    ),
    "attention_one_query_dropout": Fault(
        "Attention with one query and dropout",
        SEPARATE,
        "Reported: PyTorch's sdp_utils.cpp refuses it",
    ),
    "attention_wide_heads_sm8": Fault(
        "Attention with a head size over 128",
        SEPARATE,
        "Reported: cudnn-frontend refuses it",
        before=(9, 10),
        gpus=(80, 89),
    ),
}
