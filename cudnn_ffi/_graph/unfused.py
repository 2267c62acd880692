"""A user's graph node by node, each by the engine that its one-line call has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._graph.node import Node
from cudnn_ffi._graph.term import PRODUCTS, as_bytes
from cudnn_ffi._ops.pointwise.functions import Pointwise
from cudnn_ffi._planning import planner
from cudnn_ffi._planning.calls import Call, Launch
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.problem import Request
from cudnn_ffi._planning.program import Program, unsupported
from cudnn_ffi._planning.reserve import UNSIZED_RESERVE
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import Late, Values
from cudnn_ffi._tensors.view import SCRATCH, Addresses, View


class _Borrowed(Call):
    """A call of a node's own executable, on the memory and the values of the graph."""

    def __init__(self, call: Call, places: Mapping[str, View], values: Mapping[str, Late]) -> None:
        self.name, self.workspace_size = call.name, call.workspace_size
        self._call, self._places, self._values = call, places, values

    def bind(self, addresses: Addresses) -> Launch:
        own = {name: view.address(addresses) for name, view in self._places.items()}
        launch, call, slots, kept = self._call.bind(addresses | own)
        return launch, call, [(*slot[:2], partial(self._read, slot[2])) for slot in slots], kept

    def _read(self, read: Callable[[Values], Any], values: Values) -> Any:
        return read({name: each.read(values) for name, each in self._values.items()})


def _is_product(node: Node) -> bool:
    return any(link.kind.startswith(PRODUCTS) for link in node.problem.links())


class NodeByNode:
    """What a fusion would not round stays in float32 here too, so both give the same numbers."""

    def __init__(
        self, program: Program, api: str, numbers: Mapping[str, Late], stored: Mapping[str, str]
    ) -> None:
        """`stored` has the output that a tensor goes to."""
        self._program, self._api, self._numbers, self._stored = program, api, numbers, stored
        self._held = {name: program[name] for name in program.specs if name not in program.outputs}

    def run(self, nodes: Sequence[Node]) -> None:
        readers = (node for node in nodes if node.problem.links() and not _is_product(node))
        unrounded = {tensor for node in readers for _, tensor in node.wiring} - self._stored.keys()
        for node in nodes:
            if node.name not in self._numbers:
                self._run(node, node.name in unrounded)
            elif node.name in self._stored:
                self._program.fill(self._program[self._stored[node.name]], self._numbers[node.name])

    def _run(self, node: Node, is_read_unrounded: bool) -> None:
        program, problem, declared = self._program, node.problem, node.problem.inputs()
        arrays, values = self._operands(node)
        own = [spec.dtype for spec in problem.outputs().values()]
        has_unrounded = any(arrays[name].dtype != spec.dtype for name, spec in declared.items())
        is_wide = (
            isinstance(problem, Pointwise)
            or own != [spec.dtype for _, spec in node.results]
            or (
                problem.links()
                and own[0] in HALVES
                and (is_read_unrounded or (has_unrounded and not _is_product(node)))
            )
        )
        dtypes = {
            name: "float32" if is_wide else declared.get(name, view.spec).dtype
            for name, view in arrays.items()
        }
        taken = {
            n: o.spec if o.dtype == dtypes[n] else like(o.spec, dtype=dtypes[n])
            for n, o in arrays.items()
        }
        wanted = [self._result_spec(tensor, spec, bool(is_wide)) for tensor, spec in node.results]
        # TF32 holds every 16-bit float exactly, and keeps a widened product on the tensor cores.
        is_exact = bool(is_wide) and _is_product(node) and self._api == "graph"
        options = dataclasses.replace(
            program.options,
            api="legacy" if self._api == "legacy" else None,
            allow_tf32=program.options.allow_tf32 or is_exact,
        )
        outputs = tuple(zip(problem.outputs(), wanted, strict=True))
        executable = _executable(Request(problem.replace(**taken), outputs, options))
        places = {
            name: self._place(tensor, spec)
            for (name, spec), (tensor, _) in zip(
                executable.outputs.items(), node.results, strict=True
            )
        }
        with program.temporaries():
            for name, array in arrays.items():
                rounded = (
                    self._as(array, declared[name].dtype)
                    if name in declared and _is_product(node)
                    else array
                )
                places[name] = self._as(rounded, dtypes[name])
            places[SCRATCH] = program.scratch([executable.program.scratch_size], "uint8")
            for call in executable.calls:
                program.add(_Borrowed(call, places, values))
        for name, (tensor, spec) in zip(executable.outputs, node.results, strict=True):
            result = places[name]
            if tensor in self._stored and result.buffer == SCRATCH:
                output = program[self._stored[tensor]]
                program.copy(result, as_bytes(output))
                result = output
            self._held[tensor] = (
                self._as(result, spec.dtype) if getattr(problem, "rounds_to", "") else result
            )

    def _operands(self, node: Node) -> tuple[dict[str, View], dict[str, Late]]:
        arrays, values = {}, {}
        for name, operand in node.operands(self._numbers).items():
            if isinstance(operand, str):
                array = self._held[operand]
                is_scalar = array.spec.size == 1 and not getattr(
                    node.problem.inputs().get(name), "shape", ()
                )
                arrays[name] = array.view((), ()) if is_scalar else array
            elif name in node.problem.inputs():
                arrays[name] = self._program.scratch((), "float32")
                self._program.fill(arrays[name], operand)
            else:
                values[name] = operand
        return arrays, values

    def _result_spec(self, tensor: str, spec: TensorSpec, is_wide: bool) -> TensorSpec:
        if is_wide and spec.dtype != "float32":
            return like(spec, dtype="float32")
        return self._program.specs[self._stored[tensor]] if tensor in self._stored else spec

    def _place(self, tensor: str, spec: TensorSpec) -> View:
        program, output = self._program, self._stored.get(tensor, "")
        if program.specs.get(output) is UNSIZED_RESERVE:
            program.specs[output] = spec
        return program[output] if program.specs.get(output) == spec else program.scratch_like(spec)

    def _as(self, array: View, dtype: str) -> View:
        if array.dtype == dtype:
            return array
        converted = self._program.scratch_like(like(array.spec, dtype=dtype))
        self._program.copy(as_bytes(array), as_bytes(converted))
        return converted


def _executable(request: Request) -> Executable:
    if not request.options.device:
        return planner.executable_at(current_site(), request)
    if all(route.api == "legacy" for route in request.problem.routes()):
        unsupported(f"{request.problem.title} runs on the legacy API, which needs a real GPU")
    return planner.search_for(request).default()
