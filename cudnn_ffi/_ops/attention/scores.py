"""Attention by its definition: legacy products and a softmax in float32, a few rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cudnn_ffi._ops.attention import randomness
from cudnn_ffi._ops.attention.batches import Batch, Operands
from cudnn_ffi._ops.attention.settings import Settings
from cudnn_ffi._ops.attention.sinks import (
    FAR,
    add_sinks,
    bounded,
    float_algebra,
    of_heads,
    sinks_gradient,
)
from cudnn_ffi._ops.convolution.methods import in_plainest
from cudnn_ffi._ops.matmul.product import multiply
from cudnn_ffi._ops.normalization.softmax import run_softmax
from cudnn_ffi._ops.separate.activations import formula_step
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import packed
from cudnn_ffi._tensors.dtypes import FP8, HALVES
from cudnn_ffi._tensors.view import View

SCORES_AT_ONCE = 2**25


def by_separate_calls(problem: Settings, program: Program) -> None:
    program.avoid("no_fp8", problem.q.dtype in FP8)
    batch = Batch(program, problem)
    with batch.padded() as at:
        at |= {n: program[n].with_rank(4) for n in ("bias", "dbias") if n in program.specs}
        names = sorted(at, key=program.outputs.__contains__)
        inputs, outputs = (
            [at[n] for n in names if (n in program.outputs) == is_] for is_ in (0, 1)
        )
        with packed(program, inputs, outputs, widen=(*HALVES, *FP8)) as wide:
            scores = _Scores(program, problem, batch, dict(zip(names, wide, strict=True)))
            scores.backward() if "dy" in at else scores.forward()


class _Part:
    """Some sequences, heads and queries."""

    def __init__(self, start: Sequence[int], counts: Sequence[int]) -> None:
        self.start, self._counts = start, counts

    def of(self, whole: View, axes: int = 3) -> View:
        """Along the first `axes`. One of size 1 serves all."""
        start = [at if n > 1 else 0 for at, n in zip(self.start, whole.shape[:axes], strict=False)]
        sizes = map(min, self._counts, map(int.__sub__, whole.shape, start))
        return whole.window((*start, *[0] * (4 - axes)), (*sizes, *whole.shape[axes:]))


class _Scores:
    def __init__(self, program: Program, problem: Settings, batch: Batch, at: Operands) -> None:
        self._program, self._problem, self._at = program, problem, at
        self._algebra = algebra = float_algebra(program)
        self._scale = algebra.number("scale", problem.scale)
        self._k, self._v = self._for_each_head(at["k"]), self._for_each_head(at["v"])
        self._state = randomness.separate_state(program) if problem.dropout else None
        self._zero = algebra.constant(0)
        self._margins: list[View] = []  # where one is negative, the score is hidden
        band, (_, _, queries, keys) = problem.visible, problem.sizes
        if not (band.left is band.right is None and not (problem.has_lengths or problem.alibi)):
            self._diagonal = program.table(np.arange(queries, dtype="float32").reshape(1, 1, -1, 1))
            self._keys = program.table(np.arange(keys, dtype="float32").reshape(1, 1, 1, -1))
        if problem.has_lengths:
            ends = [batch.lengths(side) for side in ("q", "kv")]
            ends = [program.copy(each, algebra.scratch(each.shape)) for each in ends]
            for end, index in zip(ends, (self._diagonal, self._keys), strict=True):
                self._margins.append(self._less(self._less(end, algebra.constant(1)), index))
        if band.from_end:
            shift = (
                self._less(*ends[::-1]) if problem.has_lengths else algebra.constant(keys - queries)
            )
            self._diagonal = algebra.op("add", self._diagonal, shift)

    def forward(self) -> None:
        program, algebra, y = self._program, self._algebra, self._at["y"]
        logsumexp = self._at.get("logsumexp")
        if self._problem.sinks and not logsumexp:
            logsumexp = algebra.scratch((*y.shape[:3], 1))
        for part in self._parts():
            scores, _ = self._scores(part)
            weights, peak = self._softmax(scores, log=False), None
            if logsumexp or self._problem.may_hide_rows:
                peak = self._row_maxima(scores)
            if peak and self._problem.may_hide_rows:
                sees = algebra.exceeds(peak, algebra.fill(algebra.scratch(peak.shape), -FAR / 2))
                algebra.op("mul", weights, sees, out=weights)
            if self._state:
                randomness.draw(program, self._state, self._problem.dropout, weights)
            self._multiply(weights, part.of(self._v, 2), part.of(y))
            if peak and logsumexp:
                total = self._less(peak, self._row_maxima(self._softmax(scores, log=True)))
                program.copy(total, part.of(logsumexp))
        if logsumexp and self._problem.sinks:
            add_sinks(program, y, logsumexp)
        if self._problem.v_scale is not None:
            algebra.scale(y, algebra.number("v_scale", self._problem.v_scale), y)

    def backward(self) -> None:
        program, algebra, at = self._program, self._algebra, self._at
        dy, logsumexp = at["dy"], at["logsumexp"]
        if self._problem.sinks:
            sinks_gradient(program, dy, at["y"], logsumexp)
        logsumexp = bounded(algebra, logsumexp) if self._problem.may_hide_rows else logsumexp
        overlap = algebra.scratch(logsumexp.shape)
        reduce_into(program, "sum", algebra.op("mul", dy, at["y"]), overlap)
        dk, dv = algebra.scratch(self._k.shape), algebra.scratch(self._v.shape)
        dbias = algebra.fill(at["dbias"], 0) if "dbias" in at else None
        for part in self._parts():
            scores, capped = self._scores(part)
            weights = algebra.exp(
                algebra.op("add", scores, part.of(logsumexp), beta=-1.0, out=scores)
            )
            self._multiply(part.of(dy), part.of(self._v, 2).transposed(), dscores := scores)
            kept = weights
            if self._state:
                factors = algebra.fill(algebra.scratch(scores.shape), 1)
                randomness.draw(program, self._state, self._problem.dropout, factors)
                algebra.op("mul", dscores, factors, out=dscores)
                kept = algebra.op("mul", factors, weights, out=factors)
            self._sum_over_queries(part, kept, dy, dv)
            algebra.op("add", dscores, part.of(overlap), beta=-1.0, out=dscores)
            algebra.op("mul", dscores, weights, out=dscores)
            if dbias:
                sums = reduce_into(program, "sum", dscores, algebra.scratch(part.of(dbias).shape))
                algebra.op("add", part.of(dbias), sums, out=part.of(dbias))
            if capped:
                slope = algebra.op("not", algebra.op("mul", capped, capped, out=capped), out=capped)
                algebra.op("mul", dscores, slope, out=dscores)
            algebra.scale(dscores, self._scale, dscores)
            self._multiply(dscores, part.of(self._k, 2), part.of(at["dq"]))
            self._sum_over_queries(part, dscores, at["q"], dk)
        for result, each_head in ((at["dk"], dk), (at["dv"], dv)):
            reduce_into(program, "sum", _grouped(each_head, result), result.unsqueeze(2))

    def _parts(self) -> Iterator[_Part]:
        """Whole sequences where they fit, else heads, else queries. They share scratch memory."""
        *outer, keys = self._problem.sizes
        fitting, counts = SCORES_AT_ONCE // keys, list[int]()
        for size in reversed(outer):
            counts.insert(0, min(max(fitting, 1), size))
            fitting //= size
        for start in itertools.product(*map(range, (0, 0, 0), outer, counts)):
            with self._program.temporaries():
                yield _Part(start, counts)

    def _scores(self, part: _Part) -> tuple[View, View | None]:
        """With those that are hidden at -FAR; and the tanh that capped them, if any."""
        program, algebra, problem = self._program, self._algebra, self._problem
        q, capped = part.of(self._at["q"]), None
        scores = algebra.scratch((*q.shape[:3], problem.sizes.keys))
        self._multiply(q, part.of(self._k, 2).transposed(), scores)
        algebra.scale(scores, self._scale, scores)
        if cap := problem.softcap:
            capped = formula_step(algebra, "tanh", algebra.scale(scores, 1 / cap, scores))
            algebra.scale(capped, cap, scores)
        with program.temporaries():
            for addend in self._addends(part):
                algebra.op("add", scores, addend, out=scores)
        if problem.bias:  # whose -inf would make NaN of a row with nothing else
            algebra.op("max", scores, algebra.constant(-FAR), out=scores)
        return scores, capped

    def _addends(self, part: _Part) -> Iterator[View]:
        program, algebra, problem = self._program, self._algebra, self._problem
        band, margins = problem.visible, [part.of(each) for each in self._margins]
        if problem.bias:
            yield part.of(self._at["bias"])
        if problem.mask:
            seen = part.of(program["mask"].with_rank(4))
            margins.append(
                self._less(move(program, seen, algebra.scratch(seen.shape)), algebra.constant(1))
            )
        if problem.alibi or not band.left is band.right is None:
            ahead = self._less(self._keys, part.of(self._diagonal))
            for bound, sign in ((band.left, 1.0), (band.right, -1.0)):
                if bound is not None:
                    margins.append(algebra.op("add", ahead, algebra.constant(bound), sign))
            if problem.alibi:
                distance = algebra.op("max", ahead, ahead, beta=-1.0)
                yield algebra.op("mul", distance, part.of(of_heads(program, "alibi")), -1.0)
        for margin in margins:
            yield algebra.op("min", margin, self._zero, alpha=FAR)

    def _less(self, a: View, b: View) -> View:
        return self._algebra.op("add", a, b, beta=-1.0)

    def _row_maxima(self, x: View) -> View:
        return reduce_into(self._program, "max", x, self._algebra.scratch((*x.shape[:3], 1)))

    def _softmax(self, scores: View, log: bool) -> View:
        result = self._algebra.scratch(scores.shape)
        run_softmax(self._program, "cudnnSoftmaxForward", [scores, result], 3, log)
        return result

    def _sum_over_queries(self, part: _Part, factors: View, rows: View, sums: View) -> None:
        total = part.of(sums, 2)
        with self._program.temporaries():
            addend = self._algebra.scratch(total.shape) if part.start[2] else total
            self._multiply(factors.transposed(), part.of(rows), addend)
            if addend != total:
                self._algebra.op("add", total, addend, out=total)

    def _multiply(self, a: View, b: View, c: View) -> None:
        with self._program.temporaries():
            multiply(self._program, a, b, c, method=in_plainest)

    def _for_each_head(self, shared: View) -> View:
        if shared.shape[1] == (heads := self._problem.sizes.heads):
            return shared
        repeated = self._algebra.scratch((shared.shape[0], heads, *shared.shape[2:]))
        move(self._program, shared.unsqueeze(2), _grouped(repeated, shared))
        return repeated


def _grouped(each_head: View, shared: View) -> View:
    """With the heads that share one of `shared` on an axis of their own."""
    batch, heads, *rest = each_head.shape
    return each_head.reshape(batch, shared.shape[1], heads // shared.shape[1], *rest)
