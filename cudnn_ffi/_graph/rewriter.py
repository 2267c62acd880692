"""The builder that a pass fills with the nodes of a flow, or with others in their place."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from cudnn_ffi._graph.builder import Builder, Form
from cudnn_ffi._graph.flow import Flow
from cudnn_ffi._graph.node import Node
from cudnn_ffi._graph.tensor import GraphTensor
from cudnn_ffi._planning.problem import Problem
from cudnn_ffi._tensors.variables import Rule


class Rewriter(Builder):
    """A node that repeats an earlier one is not added: it gives that one's results."""

    def __init__(self, old: Flow, distinct: Collection[str] = ()) -> None:
        """The `distinct` tensors are never taken for equal ones."""
        super().__init__()
        self.old, self._distinct = old, distinct
        self._constants, self._origins = dict(old.constants), dict(old.origins)
        for name, source in old.sources.items():
            self._declare(name, source)
        self.fixed = set(old.constants)  # the tensors that no call changes
        self._made: dict[str, Node] = {}
        self._renamed: dict[str, str] = {}
        self._known: dict[Hashable, Node] = {}
        self._may_merge = True

    def old_nodes(self) -> Iterator[Node]:
        """Each reads the new tensors. It is to be kept or replaced before the next one comes."""
        for node in self.old.nodes:
            self._origin = self._origins[node.name]
            self._may_merge = self.old.mutable.isdisjoint(node.reads) and not any(
                name in self._distinct for name in node.writes
            )
            yield node._replace(wiring=tuple((n, self._renamed.get(t, t)) for n, t in node.wiring))

    def keep(self, node: Node) -> None:
        self.replace(node, self._append(node))

    def replace(self, node: Node, tensors: Sequence[GraphTensor]) -> None:
        self._renamed.update(zip(node.writes, (each._name for each in tensors), strict=False))

    def add(
        self, problem: Problem, inputs: Mapping[str, GraphTensor], form: Form | None = None
    ) -> list[GraphTensor]:
        with self._naming(problem.title, inputs.values()) as name:
            return self._add(name, problem, {n: each._name for n, each in inputs.items()}, form)

    def tensor(self, name: str) -> GraphTensor:
        return GraphTensor(self, name)

    def operands(self, node: Node) -> dict[str, Any]:
        """Its tensors, and the values of its other variables."""
        return node.problem.values() | {name: self.tensor(tensor) for name, tensor in node.wiring}

    def maker(self, tensor: str) -> Node | None:
        return self._made.get(tensor)

    def number(self, value: float) -> GraphTensor:
        """As a scalar that no call can change."""
        name = f"number#{value!r}"
        return self._declare(name, Rule().parse(name, value))

    def flow(self) -> Flow:
        results, updates = (
            {name: self._renamed.get(tensor, tensor) for name, tensor in stored.items()}
            for stored in (self.old.results, self.old.updates)
        )
        tables = self._constants, self._origins
        return Flow(self._sources, self._nodes, results, updates, *tables).pruned()

    def _declare_constant(self, array: Any, spec: Any) -> GraphTensor:
        self.fixed.add((tensor := super()._declare_constant(array, spec))._name)
        return tensor

    def _append(self, node: Node) -> list[GraphTensor]:
        specs = tuple(spec for _, spec in node.results)
        key = node.problem, node.wiring, specs, repr(node.problem.values())
        if self._may_merge and (twin := self._known.setdefault(key, node)) is not node:
            return [*map(self.tensor, twin.writes)]
        self._made.update(dict.fromkeys(node.writes, node))
        if node.reads and self.fixed.issuperset(node.reads):
            self.fixed.update(node.writes)
        return super()._append(node)
