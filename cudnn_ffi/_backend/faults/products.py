"""Matrix products."""

from __future__ import annotations

from typing import Any

from cudnn_ffi._backend.fault import Fault, Offer, engines
from cudnn_ffi._backend.faults.common import (
    PASSED_OVER,
    has_dtype,
)
from cudnn_ffi._tensors.dtypes import FP8
from cudnn_ffi._tensors.spec import VECTOR, is_dense


def _factors(offer: Offer) -> list[Any]:
    """Their specs, if the graph has one product."""
    products: list[Any] = [n.attributes for n in offer.graph.nodes if n.kind == "operation_matmul"]
    return [products[0][name].spec for name in ("adesc", "bdesc")] if len(products) == 1 else []


def _has_shared_factor(offer: Offer) -> bool:
    return len({factor.shape[:-2] for factor in _factors(offer)}) > 1


def _reads_into_gaps(offer: Offer) -> bool:
    runs = (f.shape[-1 if f.strides[-1] == 1 else -2] for f in _factors(offer) if not is_dense(f))
    return offer.is_compiled and any(run % VECTOR for run in runs)


def _has_vector_factor(offer: Offer) -> bool:
    factors = _factors(offer)
    return bool(factors) and 1 in (factors[0].shape[-2], factors[1].shape[-1])


def _gives_cublas_a_host_scale(offer: Offer) -> bool:
    is_fp8 = any(factor.dtype in FP8 for factor in _factors(offer))
    has_number = any(value.constant is not None for value in offer.graph.values)
    return is_fp8 and has_number and not offer.is_compiled


def _has_one_column(offer: Offer) -> bool:
    graph = offer.graph
    products: list[Any] = [n.attributes["cdesc"] for n in graph.nodes if "cdesc" in n.attributes]
    is_meant = offer.is_compiled and (len(graph.nodes) > 1 or offer.engine == 2)
    return is_meant and [value.spec.shape[-1] for value in products] == [1]


ROWS = {
    "integer_product": Fault(
        "A matrix product of int8 into int32, engine 0",
        PASSED_OVER,
        "Nearly all values are wrong on 9.10.2",
        before=(9, 14),
        rules_out=engines("matmul", 0, where=lambda offer: has_dtype(offer, "int32")),
    ),
    "unaligned_factors": Fault(
        "A product of two 8-bit factors, with a number of terms that is no multiple of 16",
        "The factors are copied, and padded with zeros",
        "9.10.2 reads them only in aligned rows",
        is_asked=False,
    ),
    "vector_epilogue": Fault(
        "A matrix product of one row or one column with further nodes, engine 8",
        PASSED_OVER,
        "With a softplus or a ReLU with two clips, building the plan ends the process on 9.29",
        since=(9, 19, 1),
        rules_out=engines("matmul", 8, alone=False, where=_has_vector_factor),
    ),
    "fp8_host_scale": Fault(
        "A matrix product of FP8 with a number from the host for a scale, on a precompiled engine",
        PASSED_OVER,
        "An illegal address on 9.10.2 to 9.28.1: cuBLASLt is given the number's host address",
        rules_out=_gives_cublas_a_host_scale,
    ),
    "recorded_product": Fault(
        "Planning a matrix product for a recorded device",
        'cuBLAS; `api="graph"` is refused',
        "With no GPU, cuDNN 9.8.0 and 9.9.0 ask cuBLASLt about it, which ends the process",
        before=(9, 10, 2),
    ),
    "matmul_broadcast": Fault(
        "A precompiled matrix product in which one factor serves a whole batch",
        PASSED_OVER,
        "It reads past that factor on 9.14",
        rules_out=lambda offer: not offer.is_compiled and _has_shared_factor(offer),
    ),
    "one_column": Fault(
        "A matrix product with one column, on a compiled engine that fuses it, or on engine 2",
        PASSED_OVER,
        "It never finishes on 8.9.7",
        before=(9, 19),
        rules_out=_has_one_column,
    ),
    "factor_gaps": Fault(
        "A factor with gaps, whose rows or columns are no multiple of 8 long, on a compiled engine",
        PASSED_OVER,
        "Wrong values on 8.9.7 and 9.1.0",
        before=(9, 10, 2),
        rules_out=_reads_into_gaps,
    ),
    "matmul_rounds": Fault(
        "Matrix products of float32",
        "cuBLAS, or without it a 1x1 convolution, unless `allow_tf32=True`",
        "Every engine rounds to TF32 on 9.19, and those on cuBLAS do not say so",
    ),
    "long_product": Fault(
        "A float32 matrix product of over 2^15 terms that runs as a convolution",
        "It runs in parts of 2^14 terms, which a reduction adds up",
        "2 million times 0.1 is 2% off on 9.19",
    ),
    "cublas_long_sums": Fault(
        "A product by cuBLAS of over 2^18 terms, unless it is of float64",
        "It runs in parts of at most 2^14 terms, which a reduction adds up",
        "In a batch, 2 million equal terms of float32 are 2% off on cuBLAS 11.11, and of float16 "
        "1% on 13",
        is_asked=False,
    ),
    "cublas_vector_gaps": Fault(
        "A product by cuBLAS whose result is one row or column with gaps",
        "The result is copied into place",
        "cuBLASLt 12.1 leaves all but the first element unwritten",
        is_asked=False,
    ),
    "cublas_int8_sums": Fault(
        "A product of int8 by cuBLAS whose sums pass 2^24",
        "It runs in parts of 1,024 terms, which our kernel adds up",
        "cuBLAS 12.1 rounds the sums to float32",
        is_asked=False,
    ),
}
