"""A user's graph as a problem."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cudnn_ffi._cuda.spec import TensorSpec, like
from cudnn_ffi._graph.backend import data_type
from cudnn_ffi._graph.description import Description, Value
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.problem import Problem, Route
from cudnn_ffi._ops.core.program import Program
from cudnn_ffi._ops.fusions import arrangement, modes

_FEATURES = {"matmul": "matmul", "max_pool": "resample", "avg_pool": "resample"}
_POOLS = {"max_pool": "MAXPOOL", "avg_pool": "AVGPOOL_INCLUDE_PADDING"}
_NORMS = ("layer_norm", "rms_norm")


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
        return [Route("graph", self._lower)]

    def _lower(self, program: Program) -> None:
        kinds = {term.kind for term in self.terms}
        for kind in sorted(kinds - {"input", "conv"}):
            program.library.require(
                kind if kind in _NORMS else _FEATURES.get(kind, "runtime_fusion")
            )
        stored = {term.name: program[name] for name, term in self.results}
        tensors = self._arranged(stored, kinds)
        readers = Counter([*stored, *(name for term in self.terms for name in term.operands)])
        graph, rank = Description(), next(iter(tensors.values())).spec.ndim
        values: dict[str, Value] = {}
        for term in self.terms:
            tensor = tensors[term.name]
            inputs = [
                values[o] if isinstance(o, str) else graph.scalar(o, rank) for o in term.operands
            ]
            if term.kind == "input":
                value = graph.tensor(tensor)
            elif term.kind == "astype" and not inputs[0].place and readers[term.operands[0]] == 1:
                value = graph.round(inputs[0], tensor.dtype)  # no node, which more engines take
            else:
                if term.kind in ("conv", "matmul"):
                    for each, name in zip(inputs, term.operands, strict=True):
                        if not each.place:
                            graph.round(each, tensors[str(name)].dtype)
                value = _compute(graph, term, inputs, tensor.spec)
                value.spec = TensorSpec(tensor.shape, value.spec.dtype, strides=tensor.strides)
            values[term.name], value.name = value, term.name
            if term.name in stored:
                graph.store(value, tensor)
        program.execute(graph)

    def _arranged(self, stored: dict[str, Operand], kinds: set[str]) -> dict[str, Operand]:
        """Every term's tensor, with the axes that the engines for such a graph expect."""
        tensors = [stored.get(term.name) or Operand(term.spec, term.name) for term in self.terms]
        if kinds & {"conv", *_POOLS}:
            tensors = arrangement.as_images(tensors)
        elif kinds & {"matmul", *_NORMS}:
            tensors = arrangement.as_matrices(tensors, merge=not kinds & {*_NORMS})
        else:
            tensors = arrangement.as_pixels(tensors)
        return {term.name: tensor for term, tensor in zip(self.terms, tensors, strict=True)}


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
        return graph.reduce(term.mode.upper(), x, result.shape)
    if term.kind == "astype":
        return graph.pointwise("IDENTITY", x, dtype=result.dtype)
    family = term.mode.removesuffix("_bwd")
    attributes = {f"{family}_{name}": value for name, value in settings.items()}
    if term.mode.startswith("logical"):
        attributes["math_prec"] = data_type("bool")
    dtype = "bool" if result.dtype == "bool" else ""
    return graph.pointwise(modes.member_name(term.mode), *inputs, dtype=dtype, **attributes)
