"""A user's graph as a problem."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cudnn_ffi._cuda.spec import TensorSpec, like
from cudnn_ffi._descriptors.arithmetic import REDUCTIONS
from cudnn_ffi._graph.description import Description, Value
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.problem import Problem, Route
from cudnn_ffi._ops.core.program import Program, unsupported
from cudnn_ffi._ops.fusions import modes
from cudnn_ffi._ops.fusions.arrangement import as_images, as_matrices, as_pixels
from cudnn_ffi._ops.fusions.product import would_round
from cudnn_ffi._ops.fusions.staging import with_rank

_POOLS = {"max_pool": "MAXPOOL", "avg_pool": "AVGPOOL_INCLUDE_PADDING"}
_NORMS = ("layer_norm", "rms_norm")
_FEATURES = {kind: kind for kind in ("matmul", *_NORMS)} | dict.fromkeys(_POOLS, "resample")


@dataclass(frozen=True)
class Term:
    """One node of a graph, and the tensor that it gives."""

    name: str
    kind: str  # "input", or the method of Graph that made it
    spec: TensorSpec
    operands: tuple[str | float, ...] = ()  # the names of earlier terms, or constants
    mode: str = ""
    settings: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        arguments = [*map(str, self.operands), *(f"{key}={value}" for key, value in self.settings)]
        return f"{self.name} = {self.mode or self.kind}({', '.join(arguments)}): {self.spec}"


@dataclass(frozen=True)
class Fusion(Problem):
    terms: tuple[Term, ...]
    results: tuple[tuple[str, Term], ...]

    @property
    def title(self) -> str:
        return "a graph"

    def __str__(self) -> str:
        results = (f"{name} = {term.name}" for name, term in self.results)
        return "\n    ".join(["the graph", *map(str, self.terms), *results])

    def inputs(self) -> dict[str, TensorSpec]:
        return {term.name: term.spec for term in self.terms if term.kind == "input"}

    def outputs(self) -> dict[str, TensorSpec]:
        return {name: term.spec for name, term in self.results}

    def routes(self) -> Sequence[Route]:
        """On the arrays as they are, or else on copies in a layout that has more engines."""
        layouts = {"images": ["NHWC"], "matrices": ["NCHW"], "pixels": ["NCHW", "NHWC"]}[self._form]
        return [Route("graph", partial(self._lower, layout)) for layout in ("", *layouts)]

    @property
    def _kinds(self) -> set[str]:
        return {term.kind for term in self.terms}

    @property
    def _form(self) -> str:
        if self._kinds & {"conv", *_POOLS}:
            return "images"
        return "matrices" if self._kinds & {"matmul", *_NORMS} else "pixels"

    def _lower(self, layout: str, program: Program) -> None:
        for kind in sorted(self._kinds - {"input", "conv"}):
            program.library.require(_FEATURES.get(kind, "runtime_fusion"))
        if any(t.kind == "matmul" and would_round(program, t.spec.dtype) for t in self.terms):
            unsupported("a graph's @ rounds float32 to TF32, and allow_tf32 is False")
        buffers = {term.name: name for name, term in self.results}
        rank = max(3, *(term.spec.ndim for term in self.terms))
        with contextlib.ExitStack() as stack:
            tensors = []
            for term in self.terms:
                stored = program.get(buffers.get(term.name, term.name))
                tensor = with_rank(_as_bytes(stored) if stored else Operand(term.spec, ""), rank)
                if layout and term.name in buffers:
                    tensor = stack.enter_context(program.dense_result(tensor, layout))
                elif layout and stored:
                    tensor = program.dense(tensor, layout)
                elif layout:
                    tensor = Operand(TensorSpec(tensor.shape, tensor.dtype, layout=layout), "")
                tensors.append(tensor)
            if layout and not program.scratch_size:
                unsupported(f"the arrays are in layout {layout} already")
            program.execute(self._describe(self._arranged(tensors)))

    def _arranged(self, tensors: Sequence[Operand]) -> Sequence[Operand]:
        if self._form == "matrices":
            return as_matrices(tensors) if "matmul" in self._kinds else tensors
        return as_images(tensors) if self._form == "images" else as_pixels(tensors)

    def _describe(self, tensors: Sequence[Operand]) -> Description:
        graph, rank = Description(), tensors[0].spec.ndim
        terms = {term.name: term for term in self.terms}
        readers = Counter(name for term in self.terms for name in term.operands)
        values: dict[str | float, Value] = {}
        for term, tensor in zip(self.terms, tensors, strict=True):
            inputs = [
                values[o] if isinstance(o, str) else graph.scalar(o, rank) for o in term.operands
            ]
            sources = [terms[name] for name in term.operands if isinstance(name, str)]
            if term.kind in ("conv", "matmul"):
                for each, source in zip(inputs, sources, strict=True):
                    graph.round(each, source.spec.dtype)
            if term.kind == "input":
                value = graph.tensor(tensor)
            elif (
                term.kind == "astype" and _is_unrounded(inputs[0]) and readers[sources[0].name] == 1
            ):
                value = graph.round(inputs[0], tensor.dtype)  # with no node, more engines take it
            else:
                value = _compute(graph, term, inputs, tensor.spec)
                value.spec = TensorSpec(tensor.shape, value.spec.dtype, strides=tensor.strides)
            values[term.name], value.name = value, term.name
            if tensor.buffer and term.kind != "input":
                graph.store(value, tensor)
        return graph


def _as_bytes(operand: Operand) -> Operand:
    """cuDNN's own bools are packed as bits, so ours are the numbers 0 and 1."""
    if operand.dtype != "bool":
        return operand
    alignment = operand.spec.alignment
    spec = TensorSpec(operand.shape, "int8", strides=operand.strides, alignment=alignment)
    return Operand(spec, operand.buffer)


def _is_unrounded(value: Value) -> bool:
    return value.place is None and value.spec.dtype == "float32"


def _compute(graph: Description, term: Term, inputs: list[Value], result: TensorSpec) -> Value:
    settings, x = dict(term.settings), inputs[0]
    if term.kind == "matmul":
        return graph.matmul(x, inputs[1])
    if term.kind == "conv":
        y = graph.virtual(like(result, dtype="float32"))
        graph.convolution("forward", settings["geometry"], x, inputs[1], y)
        return y
    if term.kind in _POOLS:
        return graph.pool(
            _POOLS[term.kind], x, settings["window"], settings["geometry"], result.shape
        )
    if term.kind in _NORMS:
        bias = inputs[2] if len(inputs) > 2 else None
        return graph.norm(term.kind.upper(), x, inputs[1], bias, settings["eps"])
    if term.kind == "reduce":
        return graph.reduce(REDUCTIONS[term.mode], x, result.shape)
    if term.kind == "astype":
        return graph.pointwise("IDENTITY", x, dtype=result.dtype)
    if term.mode == "logical_not":
        inputs = [x, graph.scalar(0, x.spec.ndim)]
    family = term.mode.removesuffix("_bwd")
    attributes = {f"{family}_{name}": value for name, value in settings.items()}
    return graph.pointwise(modes.member_name(term.mode), *inputs, **attributes)
