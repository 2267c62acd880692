"""Plans: an operation with its engine chosen, ready for any arrays of the same specs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cudnn_ffi._arguments import choice
from cudnn_ffi._calling.bound import BoundCall, bound_call
from cudnn_ffi._calling.dispatch import Launcher, check_planned, name_outputs
from cudnn_ffi._cuda.arrays import Array, spec_of, with_kinds
from cudnn_ffi._cuda.ordering import minding_captures
from cudnn_ffi._cuda.site import Site, current_site
from cudnn_ffi._planning import planner
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.problem import Request
from cudnn_ffi._planning.program import RESERVE
from cudnn_ffi._tensors.spec import TensorSpec, like


def make_plan(request: Request, arrays: Sequence[Any] = ()) -> Plan:
    """`arrays` pick the GPU if the thread has no context."""
    if request.options.device:
        return Plan(planner.search_for(request).default())
    operands = with_kinds(arrays)
    site = current_site(max((kind.peek(array)[0] for kind, array in operands), default=0))
    with minding_captures(site, operands, None):
        return Plan(planner.executable_at(site, request))


class Plan(Launcher):
    """An operation with its engine chosen. Get one from an operation's `plan`.

    Call it with its `inputs`, in that order or by name, and with `out=` and `stream=`. Any thread
    may call it: the same engine is built again for each thread and context.
    """

    def __init__(self, engine: Executable, successors: Iterator[Executable] | None = None) -> None:
        self._executable = engine
        self._request = engine.request
        self._successors = successors

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._executable.inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return dict(self._executable.outputs)

    @property
    def engine(self) -> str:
        """The API and the calls that run, copies included, in words meant for people."""
        return self._executable.name

    @property
    def api(self) -> str:
        """Either "graph" or "legacy"."""
        return self._executable.api

    @property
    def fused(self) -> bool:
        """False where the result comes from separate calls, since cuDNN could not fuse them."""
        return self._executable.fused

    @property
    def workspace_size(self) -> int:
        """The bytes of temporary GPU memory that a call uses."""
        return self._executable.workspace_size

    def alternatives(self) -> list[Plan]:
        """A plan for every other engine that passes its trial, in cuDNN's order.

        Building and trying them all can take a while.
        """
        return list(map(Plan, self._others(are_later=False)))

    def next_alternative(self) -> Plan | None:
        """A plan for the engine after this one in cuDNN's order, or None after the last."""
        return self._next

    @functools.cached_property
    def _next(self) -> Plan | None:
        successors = self._successors or self._others(are_later=True)
        executable = next(successors, None)
        return None if executable is None else Plan(executable, successors)

    def _others(self, are_later: bool) -> Iterator[Executable]:
        """Two routes may come to the same calls, which count once."""
        search, seen = planner.search_for(self._request), {self.engine}
        for executable in search:
            if are_later:
                are_later = executable.name != self.engine
                seen.add(executable.name)
            elif executable.name not in seen and search.admits(executable):
                seen.add(executable.name)
                yield executable

    def backward(self, wrt: str | None = None) -> Plan:
        """The plan that computes the gradient of input `wrt`, by default the first.

        It has this plan's geometry and options, and lays each gradient out like its input.
        """
        inputs = self.inputs
        wrt = next(iter(inputs)) if wrt is None else choice("wrt", wrt, inputs)
        problem = self._request.problem.backward(wrt, self.outputs)
        outputs = problem.outputs()
        for name, spec in inputs.items():
            if (gradient := outputs.get(f"d{name}")) and gradient.shape == spec.shape:
                outputs[f"d{name}"] = like(spec, dtype=gradient.dtype)
        return make_plan(Request(problem, tuple(outputs.items()), self._request.options))

    def bind(
        self, /, *args: Array, out: Any = None, stream: Any = None, **kwargs: Array
    ) -> BoundCall:
        """Check these arrays once, for a call that repeats on them at the least cost."""
        return bound_call(self, args, kwargs, out, stream)

    def __repr__(self) -> str:
        return f"<Plan of {self._request.problem.title}, {self.engine}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Plan cannot be copied or pickled: plan again from its specs")

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = list(self._executable.inputs)
        given = [*names[: len(args)], *kwargs]
        if len(args) > len(names) or sorted(given) != sorted(names):
            missing = "".join(f"; {name} is missing" for name in names if name not in given)
            raise TypeError(
                f"the plan takes {', '.join(names)}, but got {len(args)} arrays by position and "
                f"{list(kwargs)} by name{missing}"
            )
        return dict(zip(given, (*args, *kwargs.values()), strict=True))

    def _request_for(self, arguments: dict[str, Any], out: Any) -> Request:
        for name, array in arguments.items():
            check_planned(name, spec_of(name, array), self._executable.inputs[name])
        for name, array in name_outputs(self._request.problem, out).items():
            if name != RESERVE:
                check_planned(
                    "out", spec_of("out", array, written=True), self._executable.outputs[name]
                )
        return self._request

    def _executable_at(self, site: Site, request: Request) -> Executable:
        target = planner.target_at(site, request)
        if target == self._executable.target:
            return self._executable
        twin = site.executables[self] or planner.rebuilt_at(site, self._executable)
        site.executables[self] = twin
        return twin
