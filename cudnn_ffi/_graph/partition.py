"""Cutting a network into pieces: single nodes, and fusions that are compiled at run time."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from cudnn_ffi._graph.flow import Flow
from cudnn_ffi._graph.fusion import Fusion
from cudnn_ffi._graph.node import Node, Source, host_numbers
from cudnn_ffi._graph.term import ELEMENTWISE, PRODUCTS
from cudnn_ffi._ops.pointwise.activations import Activation, ActivationBackward
from cudnn_ffi._ops.pointwise.arithmetic import OpTensor
from cudnn_ffi._ops.pointwise.functions import Pointwise
from cudnn_ffi._planning.problem import LARGE
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.variables import MISSING, Rule

_MOST_LINKS = 24
_PASSES_WORTH_COMPILING = 4
_LARGE_ALONE = 4 * LARGE


@dataclass(eq=False)
class _Group:
    """It runs where its last node stood, so it closes when a node outside it reads from it."""

    members: list[int] = field(default_factory=list)
    links: int = 0
    has_product: bool = False
    is_open: bool = True


def partitioned(flow: Flow, tunes: bool) -> Flow:
    """With a `Fusion` for each group of pointwise nodes that repays its compiling.

    If it `tunes`, timing decides that, and a group may begin with a product.
    """
    numbers, nodes = host_numbers(flow.sources.items(), flow.nodes), dict(enumerate(flow.nodes))
    origins = dict(flow.origins)
    for group in _groups(flow, tunes):
        members = [nodes[index] for index in sorted(group.members)]
        if (tunes and len(members) > 1) or _repays_compiling(flow, members):
            fusion = nodes[last := max(group.members)] = _fused(flow, members, {*numbers})
            origins[fusion.name] = origins[members[0].name]
            for index in set(group.members) - {last}:
                del nodes[index]
    return dataclasses.replace(flow, nodes=list(nodes.values()), origins=origins)


def _groups(flow: Flow, takes_products: bool) -> list[_Group]:
    groups, owner = list[_Group](), dict[str, _Group]()
    for index, node in enumerate(flow.nodes):
        kinds = [link.kind for link in node.problem.links()]
        is_product = takes_products and not {*kinds}.isdisjoint(PRODUCTS)
        may_fuse = (is_product or (kinds and {*kinds} <= {*ELEMENTWISE})) and _fits(flow, node)
        own = _Group([index], len(kinds), is_product)
        for tensor in node.reads:
            if (other := owner.get(tensor)) is None or other is own:
                continue
            is_small = own.links + other.links <= _MOST_LINKS
            is_alike = may_fuse and flow.specs[tensor].shape == node.results[0][1].shape
            has_room = not is_product and not (own.has_product and other.has_product)
            if other.is_open and is_small and is_alike and has_room:
                own.members, other.members = own.members + other.members, []
                own.links += other.links
                own.has_product |= other.has_product
                owner.update((flow.nodes[each].writes[0], own) for each in own.members)
            other.is_open = False
        if may_fuse:
            groups.append(own)
            owner[node.writes[0]] = own
    return [group for group in groups if group.members]


def _fits(flow: Flow, node: Node) -> bool:
    ((_, result),) = node.results
    return result.size > 1 and result.dtype != "float64" and flow.can_move(node)


def _repays_compiling(flow: Flow, members: list[Node]) -> bool:
    """On a large tensor one saved pass does, but not for an update: a fusion's must be copied."""
    ((tensor, result),) = members[-1].results
    size = result.size * (tensor not in flow.updates.values())
    if len(members) == 1:
        return size >= _LARGE_ALONE and result.dtype in HALVES and _has_slow_kernel(members[0])
    return size >= LARGE or sum(map(_passes, members)) >= _PASSES_WORTH_COMPILING


def _has_slow_kernel(node: Node) -> bool:
    """On 16-bit data, these legacy kernels reach half the bandwidth of a compiled one."""
    is_meant = isinstance(node.problem, Activation | ActivationBackward | OpTensor)
    shapes = {spec.shape for spec in node.problem.inputs().values()}  # a broadcast may need copies
    return is_meant and len(shapes) == 1 and _passes(node) == 1


def _passes(node: Node) -> int:
    """Over its data, when it runs alone. A pointwise node makes float32 copies."""
    is_direct = not isinstance(node.problem, Pointwise) and node.problem.routes()[0].api == "legacy"
    return 1 if is_direct or getattr(node.problem, "mode", "") == "identity" else 3


def _fused(flow: Flow, members: list[Node], numbers: set[str]) -> Node:
    """Its tensors are named by their order, so that equal pieces are one problem."""
    names: dict[str, str] = {}
    sources, wiring, nodes = list[Source](), list[tuple[str, str]](), list[Node]()
    for index, node in enumerate(members):
        for tensor in (each for each in node.reads if each not in names):
            name = names[tensor] = f"x{len(sources)}"
            own = Rule().parse(name, MISSING) if tensor in numbers else flow.specs[tensor]
            sources.append((name, own))
            wiring.append((name, tensor))
        ((tensor, spec),) = node.results
        name = names[tensor] = f"{node.problem.title}#{index}"
        renamed = tuple((field, names[each]) for field, each in node.wiring)
        nodes.append(Node(name, node.problem, renamed, ((name, spec),)))
    inside = [tensor for node in members for tensor in node.reads]
    kept = [
        (t, s) for node in members for t, s in node.results if flow.readers[t] > inside.count(t)
    ]
    results = {f"y{index}": names[tensor] for index, (tensor, _) in enumerate(kept)}
    problem = Fusion.of(sources, nodes, results).replace(is_piece=True)
    return Node(" + ".join(node.name for node in members), problem, tuple(wiring), tuple(kept))
