"""Making a public operation of a function from arguments to a problem."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from cudnn_ffi._calling.dispatch import Launcher, name_outputs
from cudnn_ffi._calling.plan import Plan, make_plan
from cudnn_ffi._cuda.arrays import kind_of, spec_of, with_kinds
from cudnn_ffi._cuda.site import Site
from cudnn_ffi._planning import planner
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.options import Keywords, Options
from cudnn_ffi._planning.problem import Problem, Request, check_spec
from cudnn_ffi._planning.program import RESERVE
from cudnn_ffi._tensors.spec import TensorSpec, has_layout

_Parameters = ParamSpec("_Parameters")


def request_for(problem: Problem, out: Any, keywords: Mapping[str, Any]) -> Request:
    """The problem with the layout of `out`, and with the `Keywords` that choose its engine."""
    outputs = problem.outputs()
    if _has_odd_immutable(problem, keywords):
        outputs = {name: TensorSpec(spec.shape, spec.dtype) for name, spec in outputs.items()}
    for name, array in name_outputs(problem, out).items():
        label = "out" if len(outputs) == 1 else f"out ({name})"
        spec = spec_of(label, array, written=True)
        if name != RESERVE:
            check_spec(label, spec, outputs[name].shape, outputs[name].dtype)
            outputs[name] = spec
    request = Request(problem, tuple(outputs.items()), Options.parse(keywords))
    request.check_features()
    return request


def _has_odd_immutable(problem: Problem, arguments: Mapping[str, Any]) -> bool:
    """Results follow their input's layout, but JAX makes only C-contiguous arrays."""
    odd = (name for name, spec in problem.inputs().items() if not has_layout(spec, "NCHW"))
    return any(kind.is_immutable for kind, _ in with_kinds(map(arguments.get, odd)))


def refuse_stream(keywords: Mapping[str, Any]) -> None:
    if keywords.get("stream") is not None:
        raise TypeError("stream= is for calling or binding a plan: the plan itself keeps none")


def _received(name: str, value: Any, annotation: str) -> Any:
    """An argument as the decorated function gets it."""
    first, *others = annotation.split(" | ")
    if first != "Array":
        if kind_of(value):
            raise TypeError(
                f"{name} must be a plain value, not a {type(value).__name__}: use .tolist()"
            )
        return value
    is_other = value is None if others == ["None"] else others and not kind_of(value)
    return value if is_other else spec_of(name, value)


class Operation(Launcher, Generic[_Parameters]):
    """Decorates a function that checks its arguments and returns a `Problem`.

    Arrays reach it as specs, through parameters whose annotation begins with `Array`. It declares,
    and never receives, `**keywords: Unpack[Keywords]`.
    """

    def __init__(self, describe: Callable[_Parameters, Problem]) -> None:
        self._describe: Callable[..., Problem] = describe
        self._name = describe.__name__
        functools.update_wrapper(self, describe)

    if TYPE_CHECKING:

        def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any: ...

    def plan(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Plan:
        """Choose an engine without running it. A `TensorSpec` may stand for any array."""
        refuse_stream(kwargs)
        arguments = self._name_arguments(args, kwargs)
        request = self._request_for(arguments, arguments.get("out"))
        return make_plan(request, list(arguments.values()))

    def __repr__(self) -> str:
        return f"<operation {self._name}>"

    def __reduce__(self) -> str:
        return self._name

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._describe)

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            extra = self._signature.bind(*args, **kwargs).arguments.get("keywords", {})
            for name in extra.keys() - Keywords.__optional_keys__:
                raise TypeError(f"got an unexpected keyword argument {name!r}")
        except TypeError as error:
            raise TypeError(f"{self._name}() {error}") from None
        return dict(zip(self._signature.parameters, args, strict=False)) | dict(kwargs)

    def _request_for(self, arguments: dict[str, Any], out: Any) -> Request:
        described = {}
        for name, value in arguments.items():
            if parameter := self._signature.parameters.get(name):
                described[name] = _received(name, value, parameter.annotation)
        return request_for(self._describe(**described), out, arguments)

    def _executable_at(self, site: Site, request: Request) -> Executable:
        if request.options.device:
            raise ValueError(f"device= is for {self._name}.plan(): a call runs on the current GPU")
        return planner.executable_at(site, request)
