"""A model's nodes as a `Graph`, for inputs of known shapes."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from cudnn_ffi._graph.plan import GraphPlan, network_plan
from cudnn_ffi._tensors.spec import TensorSpec
from cudnn_ffi.onnx._builder import Builder, Value, is_host
from cudnn_ffi.onnx._node import Branch, Node
from cudnn_ffi.onnx._operators import OPERATORS
from cudnn_ffi.onnx._patterns import Op, Recogniser
from cudnn_ffi.onnx._source import Source

_Scope = MutableMapping[str, Value]
_MOST_TURNS = 1000


class Translation:
    """It goes on past a node that fails, so that `failures` has all that do not hide each other."""

    def __init__(self, source: Source, inputs: Mapping[str, Any], half: str | None) -> None:
        """Each of `inputs` is a `TensorSpec` or a host array."""
        self._source, self._builder = source, (builder := Builder(half))
        self._recogniser, self._turns = Recogniser(builder), itertools.count()
        self.failures: list[tuple[Node, Exception]] = []
        scope = {"": None, **inputs}
        for index, (name, each) in enumerate(inputs.items()):
            if isinstance(each, TensorSpec):
                scope[name] = _unless_empty(builder._declare(f"x{index}", each))
        self.results = self._branch(source.graph, scope)

    def plan(self, keywords: Mapping[str, Any]) -> GraphPlan:
        """It takes the GPU arrays among the inputs, and gives the outputs in row-major order."""
        builder, declared = self._builder, self._source.outputs
        builder._origin = "the model's outputs"
        results = {
            f"y{index}": builder.tensor(self.results[name], each.dtype)
            for index, (name, each) in enumerate(declared.items())
        }
        outputs = {name: TensorSpec(each.shape, each.dtype) for name, each in results.items()}
        flow = builder._flow({name: each._name for name, each in results.items()})
        return network_plan(flow, outputs, keywords)

    def _branch(self, branch: Branch, outer: _Scope) -> dict[str, Value]:
        scope = ChainMap(dict(branch.constants), outer)
        for node in branch.nodes:
            if all(name in scope for name in node.inputs):
                try:
                    found = zip(node.outputs, self._node(node, scope), strict=False)
                    scope.update((name, _unless_empty(each)) for name, each in found if name)
                except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
                    self.failures.append((node, error))
        return {name: scope[name] for name in branch.outputs if name in scope}

    def _node(self, node: Node, scope: _Scope) -> list[Value]:
        builder, operands = self._builder, [scope[name] for name in node.inputs]
        if node.op == "If":
            branch = node.attributes["then_branch" if operands[0].item() else "else_branch"]
            results = self._branch(branch, scope)
            return [results[name] for name in branch.outputs if results.keys() >= {*branch.outputs}]
        if node.op == "Loop":
            return self._loop(node.attributes["body"], scope, *operands)
        if all(map(is_host, operands)) and node.op != "CastLike":
            return node.on_host(operands)
        builder.node, builder._origin = node, node.label
        found = OPERATORS[node.op].function(builder, *operands, **node.attributes)
        first, *others = found if isinstance(found, list) else [found]
        return [self._recogniser.best(first, Op(node.op, operands, node.attributes)), *others]

    def _loop(
        self, body: Branch, scope: _Scope, most: Value = None, test: Value = None, *carried: Value
    ) -> list[Value]:
        """It reads only constants and shapes, so it runs here. Exporters compute indices so."""
        goes_on, rows = np.array(test is None or test.item()), list[list[Value]]()
        while (test is None or goes_on) and (most is None or len(rows) < most.item()):
            if next(self._turns) >= _MOST_TURNS:
                raise ValueError(f"over {_MOST_TURNS} turns of loops")
            given = dict(zip(body.inputs, (np.array(len(rows)), goes_on, *carried), strict=True))
            if len(results := self._branch(body, ChainMap(given, scope))) < len({*body.outputs}):
                return []
            goes_on, *found = map(results.__getitem__, body.outputs)
            carried = tuple(found[: len(carried)])
            rows.append(found[len(carried) :])
        if not rows and len(body.outputs) > 1 + len(carried):
            raise ValueError("a scan output of no turns")
        return [*carried, *map(np.stack, zip(*rows, strict=True))]


def _unless_empty(value: Value) -> Value:
    return value if is_host(value) or all(value.shape) else np.empty(value.shape, value.dtype)
