"""Scaled dot-product attention."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from cudnn_ffi._arguments import flag
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._ops.attention.flash import FlashGraph
from cudnn_ffi._ops.attention.scores import Scores
from cudnn_ffi._planning.problem import Problem, Route, check_dtype, check_spec, plain_route
from cudnn_ffi._planning.program import Program, on_host
from cudnn_ffi._planning.staging import MOST_ROWS, Staging
from cudnn_ffi._tensors.dtypes import HALVES, Floats
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Rule, Scalar
from cudnn_ffi._tensors.view import View

_HEAD_SIZE_STEP = 8
_LARGEST_HEAD_WITH_GRADIENT = 256
_TILE = 128
_POSITIVE = Rule("positive and finite", math.ulp(0), sys.float_info.max)


class _AttentionProblem(Problem):
    q: TensorSpec
    k: TensorSpec
    v: TensorSpec
    bias: TensorSpec | None
    q_lengths: TensorSpec | None
    kv_lengths: TensorSpec | None
    scale: Scalar
    causal: bool

    def typical_counts(self) -> dict[str, int]:
        return {"q_lengths": self.q.shape[2], "kv_lengths": self.k.shape[2]}

    def noise(self, name: str, normal: Floats) -> Floats:
        if name == "logsumexp":
            return math.log(self.k.shape[2]) + 1 + normal / 16
        spread = self.typical_values().get("scale", 1) * math.sqrt(self.q.shape[3])
        return normal / spread if name == "q" else normal

    def features(self) -> Sequence[str]:
        return ("attention",)

    def _routes(
        self, flash: Callable[[FlashGraph], None], plain: Callable[[Scores], None]
    ) -> list[Route]:
        def separate(program: Program) -> None:
            plain(Scores(program, self.scale, self.causal))

        return [Route("graph", partial(self._lower, flash)), plain_route(separate, fused=False)]

    def _avoid_faults(self, program: Program) -> None:
        (batch, heads, queries, head), (keys, v_head) = self.q.shape, self.v.shape[2:]
        is_gradient, widest = "dy" in program.specs, max(head, v_head)
        is_ragged = bool(self.q_lengths or self.kv_lengths or queries % 64 or keys % 64)
        is_ordered = is_gradient and program.options.deterministic
        has_unequal_heads = head != v_head and min(head, v_head) >= 128
        conditions = {
            "attention_whole_tiles": is_ragged or self.bias or (self.causal and queries != keys),
            "attention_odd_heads": head % 64 or v_head % 64,
            "attention_bias_gradient": is_ragged and "dbias" in program.specs,
            "attention_stray_rows": is_gradient and (self.q_lengths or self.kv_lengths),
            "attention_one_causal_query": self.causal and queries == 1,
            "attention_one_query": queries == 1,
            "attention_absent_query": queries == 1 and self.q_lengths,
            "attention_one_key": keys == 1 or max(batch, heads) > MOST_ROWS,
            "attention_unequal_heads": is_gradient
            and has_unequal_heads
            and (head, v_head) != (192, 128),
            "attention_deterministic_sm10": is_ordered,
            "attention_deterministic_sm12": is_ordered,
            "attention_sm12": True,
            "attention_wide_heads": widest > 256,
            "attention_wide_heads_sm8": widest > 128,
            "narrow_flash_gradient_sm8": is_gradient and widest > 128,
            "narrow_flash_gradient_sm12": is_gradient and widest > 128,
            "no_flash_engines": True,
        }
        for fault, is_met in conditions.items():
            program.avoid(fault, is_met)

    def _lower(self, describe: Callable[[FlashGraph], None], program: Program) -> None:
        self._avoid_faults(program)
        scale = on_host(self.scale)
        with Staging(program) as staging:
            operands = self._lengths(program)
            for name, spec in program.specs.items():
                if name in ("bias", "dbias"):
                    operands[name] = staging.dense(name, *[1] * (4 - spec.ndim), *spec.shape)
                elif name == "logsumexp":
                    operands[name] = staging.dense(name, *spec.shape, 1)
                elif name not in operands:
                    operands[name] = staging.rows(name)
            if (self.q_lengths or self.kv_lengths) and program.has_fault("attention_skips_empty"):
                for name in self.outputs():
                    program.fill(operands[name], -math.inf if name == "logsumexp" else 0)
            graph = FlashGraph(program, operands, scale, self.causal)
            describe(graph)
            program.execute(graph)

    def _lengths(self, program: Program) -> dict[str, View]:
        """cuDNN takes both or neither, and may need them for a partial tile."""
        odd_queries, odd_keys = (spec.shape[2] % _TILE for spec in (self.q, self.k))
        is_aided = odd_keys and not program.library.features.attention_unaided
        if "dy" in program.specs and program.has_fault("attention_partial_tile"):
            is_aided = bool(odd_queries or odd_keys)
        if not (self.q_lengths or self.kv_lengths or is_aided):
            return {}
        lengths, shape = {}, (self.q.shape[0], 1, 1, 1)
        for name, spec in (("q_lengths", self.q), ("kv_lengths", self.k)):
            if given := program.get(name):
                lengths[name] = program.dense(given).reshape(*shape)
            else:
                lengths[name] = program.scratch(shape, "int32")
                program.fill(lengths[name], spec.shape[2])
        return lengths


@dataclass(frozen=True)
class Attention(_AttentionProblem, name="attention"):
    q: TensorSpec
    k: TensorSpec
    v: TensorSpec
    bias: TensorSpec | None
    q_lengths: TensorSpec | None
    kv_lengths: TensorSpec | None
    scale: Scalar
    causal: bool
    training: bool

    def outputs(self) -> dict[str, TensorSpec]:
        queries = self.q.shape[:3]
        y = {"y": like(self.q, (*queries, self.v.shape[3]))}
        return y | ({"logsumexp": TensorSpec(queries, "float32")} if self.training else {})

    def routes(self) -> Sequence[Route]:
        return self._routes(FlashGraph.forward, Scores.forward)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        if not self.training or wrt.endswith("lengths"):
            raise ValueError("attention has gradients with training=True, for q, k, v and bias")
        y = outputs["y"]
        return self.gradients(like(y), y, outputs["logsumexp"], wrt == "bias")

    def gradients(
        self, dy: TensorSpec, y: TensorSpec, logsumexp: TensorSpec, bias_gradient: bool
    ) -> Problem:
        expected = self.outputs()["y"]
        check_spec("dy", dy, expected.shape, expected.dtype)
        check_spec("y", y, expected.shape, expected.dtype)
        check_spec("logsumexp", logsumexp, expected.shape[:3], "float32")
        if bias_gradient and self.bias is None:
            raise ValueError("bias_gradient=True needs a bias")
        for name, spec in (("q", self.q), ("v", self.v)):
            if spec.shape[3] > _LARGEST_HEAD_WITH_GRADIENT:
                raise ValueError(
                    f"attention has gradients up to a head size of {_LARGEST_HEAD_WITH_GRADIENT}, "
                    f"but that of {name} is {spec.shape[3]}"
                )
        return AttentionBackward(
            *(dy, self.q, self.k, self.v, y, logsumexp),
            *(self.bias, self.q_lengths, self.kv_lengths, self.scale, self.causal, bias_gradient),
        )


@dataclass(frozen=True)
class AttentionBackward(_AttentionProblem, name="attention_backward"):
    dy: TensorSpec
    q: TensorSpec
    k: TensorSpec
    v: TensorSpec
    y: TensorSpec
    logsumexp: TensorSpec
    bias: TensorSpec | None
    q_lengths: TensorSpec | None
    kv_lengths: TensorSpec | None
    scale: Scalar
    causal: bool
    bias_gradient: bool

    def outputs(self) -> dict[str, TensorSpec]:
        names = ["q", "k", "v", *["bias"] * self.bias_gradient]
        return {f"d{name}": like(getattr(self, name)) for name in names}

    def routes(self) -> Sequence[Route]:
        return self._routes(FlashGraph.backward, Scores.backward)


def _check_heads(q: TensorSpec, k: TensorSpec, v: TensorSpec) -> None:
    check_dtype("q", q, HALVES)
    for name, spec in (("q", q), ("k", k), ("v", v)):
        if spec.ndim != 4:
            raise ValueError(
                f"{name} must have 4 axes (batch, heads, length, head size), not shape {spec.shape}"
            )
        if spec.shape[3] % _HEAD_SIZE_STEP or not spec.shape[3]:
            raise ValueError(
                f"attention needs a head size that is a multiple of {_HEAD_SIZE_STEP}, "
                f"but that of {name} is {spec.shape[3]}"
            )
        if not spec.shape[1] or q.shape[1] % spec.shape[1]:
            raise ValueError(
                f"the {spec.shape[1]} heads of {name} must divide the {q.shape[1]} of q"
            )
    if not k.shape[2]:
        raise ValueError(f"k must hold at least one key, but has shape {k.shape}")
    check_spec("k", k, (q.shape[0], *k.shape[1:3], q.shape[3]), q.dtype)
    check_spec("v", v, (*k.shape[:3], v.shape[3]), q.dtype)


def _checked(
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    bias: TensorSpec | None,
    q_lengths: TensorSpec | None,
    kv_lengths: TensorSpec | None,
    scale: Scalar | None,
    causal: bool,
    training: bool,
) -> Attention:
    _check_heads(q, k, v)
    if bias is not None:
        check_dtype("bias", bias, [q.dtype])
        scores = (*q.shape[:3], k.shape[2])
        pairs = zip(reversed(bias.shape), reversed(scores), strict=False)
        if bias.ndim > 4 or bias.shape[-2:] != scores[2:] or any(n not in (1, m) for n, m in pairs):
            raise ValueError(
                f"bias must have the shape of the scores, {scores}, where batch and heads may be 1 "
                f"or left out, not {bias.shape}"
            )
    check_spec("q_lengths", q_lengths, q.shape[:1], "int32")
    check_spec("kv_lengths", kv_lengths, q.shape[:1], "int32")
    scale = _POSITIVE.parse("scale", q.shape[3] ** -0.5) if scale is None else scale
    switches = flag("causal", causal), flag("training", training)
    return Attention(q, k, v, bias, q_lengths, kv_lengths, scale, *switches)


@Operation.giving("y", training="logsumexp")
def attention(
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    *,
    bias: TensorSpec | None = None,
    q_lengths: TensorSpec | None = None,
    kv_lengths: TensorSpec | None = None,
    scale: Annotated[Scalar, _POSITIVE] | None = None,
    causal: bool = False,
    training: bool = False,
) -> Problem:
    """softmax(q @ k.T * scale + bias) @ v, on arrays of shape (batch, heads, length, head size).

    `k` and `v` may have fewer heads than `q`; each then serves a run of consecutive query heads.
    `scale` defaults to 1 / sqrt(head size). If `causal`, query i sees keys 0 to i. The lengths are
    int32 arrays on the GPU, with one entry for each sequence. In `training` the result is
    (y, logsumexp), which `attention_backward` takes in that order.
    """
    return _checked(q, k, v, bias, q_lengths, kv_lengths, scale, causal, training)


@Operation.giving("dq dk dv", bias_gradient="dbias")
def attention_backward(
    dy: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    y: TensorSpec,
    logsumexp: TensorSpec,
    *,
    bias: TensorSpec | None = None,
    q_lengths: TensorSpec | None = None,
    kv_lengths: TensorSpec | None = None,
    scale: Annotated[Scalar, _POSITIVE] | None = None,
    causal: bool = False,
    bias_gradient: bool = False,
) -> Problem:
    """The gradients (dq, dk, dv) of `attention`, then dbias if `bias_gradient`.

    `y` and `logsumexp` are its results in training; the keywords are as it had them.
    """
    forward = _checked(q, k, v, bias, q_lengths, kv_lengths, scale, causal, True)
    return forward.gradients(dy, y, logsumexp, flag("bias_gradient", bias_gradient))
