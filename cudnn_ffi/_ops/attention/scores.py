"""Attention by its definition: legacy products and a softmax on float32, a few heads at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from cudnn_ffi import enums
from cudnn_ffi._descriptors.arithmetic import NumbersFirstDescriptor
from cudnn_ffi._ops.convolution.methods import in_plainest
from cudnn_ffi._ops.matmul.product import multiply
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program, unsupported
from cudnn_ffi._tensors.variables import Scalar
from cudnn_ffi._tensors.view import View

_SCORES_AT_ONCE = 2**26
_MOST_SCORES = 2**30  # of one head
_FAR = 1e25  # times a distance of up to 2**23, it hides a score and stays finite


class Scores:
    """Works on a program whose 16-bit arrays are `widened`."""

    def __init__(self, program: Program, scale: Scalar, causal: bool) -> None:
        self._program = program
        q, k = program["q"], program["k"]
        self._algebra = algebra = Algebra(program, q.spec)
        self._scale = algebra.number("scale", scale)
        self._shape = batch, _, queries, keys = (*q.shape[:3], k.shape[2])
        if queries * keys > _MOST_SCORES:
            unsupported("separate calls take up to 2**30 scores for one head")
        self._k, self._v = self._for_each_head("k"), self._for_each_head("v")
        self._addends = [algebra["bias"]] if "bias" in program.specs else []
        self._live: list[View] = []  # factors that are 0 for a query with nothing to see
        zero, one = algebra.constant(0), algebra.constant(1)
        if causal:
            ahead = algebra.op("add", self._index(2, 0), self._index(3, 0), beta=-1.0)
            self._addends.append(algebra.op("min", ahead, zero, alpha=_FAR, out=ahead))
        for name, axis in (("q_lengths", 2), ("kv_lengths", 3)):
            if given := program.get(name):
                lengths = program.copy(given.unsqueeze(1, 3), algebra.scratch((batch, 1, 1, 1)))
                room = algebra.op("add", lengths, self._index(axis, axis - 2), beta=-1.0)
                if axis == 3:
                    self._addends.append(algebra.op("min", room, zero, alpha=_FAR))
                left = algebra.op("max", room if axis == 2 else lengths, zero)
                self._live.append(algebra.op("min", left, one))

    def forward(self) -> None:
        program, algebra = self._program, self._algebra
        y, logsumexp = program["y"], program.get("logsumexp")
        for part in self._parts():
            scores = self._scores(part)
            weights = self._softmax(scores, "ACCURATE")
            self._multiply(self._cleared(weights, part), part.of(self._v), part.of(y))
            if logsumexp:
                out = part.of(logsumexp.unsqueeze(3))
                peak, log_peak = (
                    reduce_into(program, "max", each, algebra.scratch(out.shape))
                    for each in (scores, self._softmax(scores, "LOG"))
                )
                total = algebra.op("add", peak, log_peak, beta=-1.0)
                program.copy(self._cleared(total, part), out)

    def backward(self) -> None:
        program, algebra = self._program, self._algebra
        dy, logsumexp = program["dy"], program.dense(program["logsumexp"]).unsqueeze(3)
        if self._live and program.has_fault("attention_absent_statistics"):
            logsumexp = algebra.op(
                "min", logsumexp, algebra.constant(_FAR), kind=NumbersFirstDescriptor
            )
        overlap = algebra.scratch(logsumexp.shape)
        reduce_into(program, "sum", algebra.op("mul", dy, program["y"]), overlap)
        dk, dv = algebra.scratch(self._k.shape), algebra.scratch(self._v.shape)
        dbias = algebra.fill(algebra["dbias"], 0) if "dbias" in program.specs else None
        for part in self._parts():
            scores = self._scores(part)
            algebra.op("add", scores, part.of(logsumexp), beta=-1.0, out=scores)
            weights = self._cleared(algebra.exp(scores), part)
            self._multiply(weights.transposed(), part.of(dy), part.of(dv))
            dscores = scores
            self._multiply(part.of(dy), part.of(self._v).transposed(), dscores)
            algebra.op("add", dscores, part.of(overlap), beta=-1.0, out=dscores)
            algebra.op("mul", dscores, weights, out=dscores)
            if dbias:
                sums = reduce_into(program, "sum", dscores, algebra.scratch(part.of(dbias).shape))
                program.copy(sums, part.of(dbias), beta=1.0)
            algebra.scale(dscores, self._scale, dscores)
            self._multiply(dscores, part.of(self._k), part.of(program["dq"]))
            self._multiply(dscores.transposed(), part.of(program["q"]), part.of(dk))
        for name, each_head in (("dk", dk), ("dv", dv)):
            result = program[name]
            reduce_into(program, "sum", _grouped(each_head, result), result.unsqueeze(2))

    def _parts(self) -> Iterator[_Part]:
        """Whole sequences where they fit, else runs of heads. They share their scratch memory."""
        batch, heads, queries, keys = self._shape
        fitting = max(_SCORES_AT_ONCE // (queries * keys), 1)
        steps = max(fitting // heads, 1), min(fitting, heads)
        for first, head in itertools.product(range(0, batch, steps[0]), range(0, heads, steps[1])):
            with self._program.temporaries():
                yield _Part((first, head), steps)

    def _scores(self, part: _Part) -> View:
        algebra, q = self._algebra, part.of(self._program["q"])
        scores = algebra.scratch((*q.shape[:3], self._shape[3]))
        self._multiply(q, part.of(self._k).transposed(), scores)
        algebra.scale(scores, self._scale, scores)
        for addend in self._addends:
            algebra.op("add", scores, part.of(addend), out=scores)
        return scores

    def _softmax(self, scores: View, algorithm: str) -> View:
        result = self._algebra.scratch(scores.shape)
        x, y = (o.reshape(math.prod(o.shape[:3]), o.shape[3], 1, 1) for o in (scores, result))
        mode = enums.SoftmaxAlgorithm[algorithm], enums.SoftmaxMode.INSTANCE
        self._program.call("cudnnSoftmaxForward", *mode, 1.0, x, 0.0, y)
        return result

    def _cleared(self, rows: View, part: _Part) -> View:
        for factor in self._live:
            self._algebra.op("mul", rows, part.of(factor), out=rows)
        return rows

    def _multiply(self, a: View, b: View, c: View) -> None:
        with self._program.temporaries():
            multiply(self._program, a, b, c, method=in_plainest)

    def _for_each_head(self, name: str) -> View:
        shared, heads = self._program[name], self._shape[1]
        if shared.shape[1] == heads:
            return shared
        repeated = self._program.scratch((shared.shape[0], heads, *shared.shape[2:]), "float32")
        move(self._program, shared.unsqueeze(2), _grouped(repeated, shared))
        return repeated

    def _index(self, axis: int, start: int) -> View:
        count = self._shape[axis]
        bits = np.arange(start, start + count, dtype=np.float32).view(np.int32).tolist()
        index = self._program.upload(bits).as_type("float32").with_rank(4).tidy()
        return index if axis == 3 else index.transposed()


class _Part:
    def __init__(self, start: tuple[int, int], counts: tuple[int, int]) -> None:
        self._start, self._counts = start, counts

    def of(self, whole: View) -> View:
        """Its sequences and heads. An axis of size 1 serves them all."""
        start = [at if n > 1 else 0 for at, n in zip(self._start, whole.shape, strict=False)]
        sizes = map(min, self._counts, map(int.__sub__, whole.shape, start))
        return whole.window((*start, 0, 0), (*sizes, *whole.shape[2:]))


def _grouped(each_head: View, shared: View) -> View:
    """With the heads that share one of `shared` on an axis of their own."""
    batch, heads, *rest = each_head.shape
    return each_head.reshape(batch, shared.shape[1], heads // shared.shape[1], *rest)
