"""A node of a model, with its attributes as Python values."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def printable(text: object) -> str:
    """Text from a file, with no control character left to act on a terminal."""
    return repr(str(text))[1:-1]


class Node:
    def __init__(self, proto: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
        self._proto, self._opsets = proto, opsets
        self.op = f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        for names in (self.inputs, self.outputs):  # optional ones that are left out
            while names and not names[-1]:
                names.pop()
        self.label = f"{printable(self.op)} {proto.name or ''.join(self.outputs[:1])!r}"
        known = proto.op_type, opsets.get(proto.domain, 0), proto.domain
        self.schema = onnx.defs.get_schema(*known) if onnx.defs.has(*known) else None

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """With the defaults of its opset."""
        declared = self.schema.attributes.values() if self.schema else ()
        given = *(each.default_value for each in declared), *self._proto.attribute
        return {each.name: self._decoded(each) for each in given if each.name}

    @functools.cached_property
    def branches(self) -> list[Branch]:
        return [each for each in self.attributes.values() if isinstance(each, Branch)]

    def _decoded(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.type == attribute.GRAPH:
            return Branch(attribute.g, self._opsets)
        if attribute.type == attribute.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == attribute.STRINGS:
            return tuple(each.decode(errors="replace") for each in attribute.strings)
        return onnx.helper.get_attribute_value(attribute)

    def on_host(self, arrays: Sequence[Any]) -> list[Any]:
        """Its results for constants and shapes, by ONNX's own definition."""
        proto = onnx.NodeProto()
        proto.CopyFrom(self._proto)
        proto.input[:] = [name and f"x{at}" for at, name in enumerate(self.inputs)]
        proto.output[:] = results = [f"y{at}" for at in range(len(self.outputs))]
        given = {name: array for name, array in zip(proto.input, arrays, strict=True) if name}
        declare = onnx.helper.make_empty_tensor_value_info
        graph = onnx.helper.make_graph(
            [proto], "node", [*map(declare, given)], [*map(declare, results)]
        )
        try:
            with np.errstate(all="ignore"):
                found = ReferenceEvaluator(graph, opsets=dict(self._opsets)).run(None, given)
        except Exception as error:  # which may be of any class
            raise ValueError(printable(error.__cause__ or error)) from None
        return [np.asarray(each) if isinstance(each, np.generic) else each for each in found]


class Branch:
    """A model's graph, or one inside a node. Nodes that lead to no output are left out."""

    def __init__(self, proto: onnx.GraphProto, opsets: Mapping[str, int]) -> None:
        self.constants = {each.name: onnx.numpy_helper.to_array(each) for each in proto.initializer}
        self.inputs = [each.name for each in proto.input]
        self.outputs = [each.name for each in proto.output]
        self.needed, self.nodes = set(self.outputs), list[Node]()
        for node in (Node(each, opsets) for each in reversed(proto.node)):
            if not self.needed.isdisjoint(filter(None, node.outputs)):
                self.needed.update(node.inputs, *(each.needed for each in node.branches))
                self.nodes.append(node)
        self.nodes.reverse()

    def all_nodes(self) -> Iterator[Node]:
        """Each after those of its branches."""
        for node in self.nodes:
            for branch in node.branches:
                yield from branch.all_nodes()
            yield node
