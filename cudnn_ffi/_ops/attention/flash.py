"""Attention as the graphs of small operations in which cuDNN recognises its flash kernels.

cuDNN matches them against fixed patterns, so the order of operations and their types matter.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from cudnn_ffi._backend.description import Description, Value
from cudnn_ffi._backend.descriptor import data_type
from cudnn_ffi._planning.program import Factor, Program
from cudnn_ffi._tensors.view import View

_QUERIES, _KEYS = 2, 3  # the axes of the scores


class FlashGraph(Description):
    """`operands` go by the names of the operation's inputs and outputs, and all have 4 axes."""

    is_attention = True

    def __init__(
        self, program: Program, operands: Mapping[str, View], scale: Factor, causal: bool
    ) -> None:
        super().__init__()
        self._program, self._operands, self._causal = program, operands, causal
        self._is_unaided = program.library.features.attention_unaided
        self._scale = self.scalar(scale, 4)
        self._q, self._kt = self._input("q"), self._input("k", transpose=True)
        self._q_lengths, self._kv_lengths = (
            self._input(name) if name in operands else None for name in ("q_lengths", "kv_lengths")
        )

    def forward(self) -> None:
        operands, scores = self._operands, self._mask_future(self._scores())
        per_query = (*scores.spec.shape[:-1], 1)
        peak = self.reduce("MAX", scores, per_query)
        weights = self.pointwise("EXP", self.pointwise("SUB", scores, peak))
        total = self.reduce("ADD", weights, per_query)
        logsumexp = self.pointwise("ADD", peak, self.pointwise("LOG", total))  # even if unused
        if "logsumexp" in operands:
            self.store(logsumexp, operands["logsumexp"])
        weights = self.pointwise("DIV", weights, total, dtype=self._q.spec.dtype)
        y = self.matmul(weights, self._input("v"), m=self._q_lengths, k=self._kv_lengths)
        self.store(y, operands["y"])

    def backward(self) -> None:
        program, operands, dy = self._program, self._operands, self._input("dy")
        per_query = operands["logsumexp"].shape
        overlap = self.reduce("ADD", self.pointwise("MUL", dy, self._input("y")), per_query)
        overlap = self.pointwise("MUL", overlap, self.scalar(1.0, 4))  # the slot for dropout
        self.store(overlap, program.scratch(per_query, "float32"))

        scores = self.pointwise("SUB", self._scores(), self._input("logsumexp"))
        if not self._is_unaided:
            scores = self._mask_padding(scores)
        weights = self.pointwise("EXP", self._mask_future(scores))
        self._sum_over_queries(weights, dy, operands["dv"])

        vt = self._input("v", transpose=True)
        dweights = self.matmul(dy, vt, m=self._q_lengths, n=self._kv_lengths)
        dscores = self.pointwise("MUL", self.pointwise("SUB", dweights, overlap), weights)
        if dbias := operands.get("dbias"):
            self.store(self.reduce("ADD", dscores, dbias.shape), dbias)
        dscores = self.pointwise("MUL", dscores, self._scale)
        self._sum_over_queries(dscores, self._q, operands["dk"])

        k = self.transpose(self._kt, "float32")
        dq = self.matmul(dscores, k, m=self._q_lengths, k=self._kv_lengths)
        if not (dbias or program.options.deterministic):
            # Given room for it, cuDNN adds up dq with atomics, and need not store the scores.
            sums = program.scratch(dq.spec.shape, "float32")
            if not self._is_unaided:
                program.fill(sums, 0)
            dq = self.pointwise("IDENTITY", self.store(dq, sums))
        self.store(dq, operands["dq"])
        self.multiplies_float32 = False  # only the pattern says so: the kernels multiply halves

    def _input(self, name: str, transpose: bool = False) -> Value:
        operand = self._operands[name]
        value = self.tensor(operand.transposed() if transpose else operand)
        value.name = name
        return value

    def _scores(self) -> Value:
        scores = self.matmul(self._q, self._kt, m=self._q_lengths, n=self._kv_lengths)
        scores = self.pointwise("MUL", scores, self._scale)
        if "bias" in self._operands:
            scores = self.pointwise("ADD", scores, self._input("bias"))
        return self._mask_padding(scores)

    def _sum_over_queries(self, factors: Value, rows: Value, result: View) -> None:
        """result = factors.T @ rows, summed over the query heads that share a head of `result`."""
        factors = self.transpose(factors, result.dtype)
        product = self.matmul(factors, rows, m=self._kv_lengths, k=self._q_lengths)
        if product.spec.shape != result.shape:
            self.round(product, result.dtype)
            product = self.reduce("ADD", product, result.shape)
        self.store(product, result)

    def _mask_padding(self, scores: Value) -> Value:
        if self._q_lengths is None or self._kv_lengths is None:
            return scores
        queries, keys = (self._index(scores, axis, "int32") for axis in (_QUERIES, _KEYS))
        is_query = self._logical("CMP_LT", queries, self._q_lengths)
        is_key = self._logical("CMP_LT", keys, self._kv_lengths)
        return self._keep(scores, self._logical("LOGICAL_AND", is_query, is_key))

    def _mask_future(self, scores: Value) -> Value:
        if not self._causal:
            return scores
        queries, keys = (self._index(scores, axis, "float32") for axis in (_QUERIES, _KEYS))
        return self._keep(scores, self._logical("CMP_GE", queries, keys))

    def _index(self, scores: Value, axis: int, precision: str) -> Value:
        math_prec = data_type(precision)
        return self.pointwise("GEN_INDEX", scores, dtype="int32", axis=axis, math_prec=math_prec)

    def _logical(self, mode: str, *inputs: Value) -> Value:
        return self.pointwise(mode, *inputs, dtype="bool", math_prec=data_type("bool"))

    def _keep(self, scores: Value, condition: Value) -> Value:
        lowest = -math.inf if self._is_unaided else float(np.finfo(np.float32).min)
        return self.pointwise("BINARY_SELECT", scores, self.scalar(lowest, 4), condition)
