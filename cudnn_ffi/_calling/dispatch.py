"""The path of every call. It is kept short by remembering what earlier calls worked out.

A call's key holds all its arguments but the addresses of its arrays, and leads to a `Shortcut`.
The addresses and the stream then lead to launches that are ready to run. Whatever is checked is
checked when one of the two is first made. A call that allocates nothing and needs no ordering is
also remembered whole, addresses included, so that repeating it takes a single look-up.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from cudnn_ffi._calling.shortcut import Shortcut
from cudnn_ffi._cuda.arrays import KINDS, Array, kind_of, spec_of, with_kinds
from cudnn_ffi._cuda.ordering import choose_stream, minding_captures, watch_streams
from cudnn_ffi._cuda.site import Site, current_site, local
from cudnn_ffi._cuda.streams import DEFAULT_STREAM, is_captured, stream_handle
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.problem import Problem, Request
from cudnn_ffi._planning.program import RESERVE
from cudnn_ffi._tensors.spec import FULL_ALIGNMENT, TensorSpec

_UNSEEN: Any = object()
_MISALIGNMENT = FULL_ALIGNMENT - 1
_EXACT = frozenset({int, str, type(None)})
_FLOATS = (float, np.floating)


def name_outputs(problem: Problem, out: Any) -> dict[str, Array]:
    """What `out` gives for the results: an array for the first, or a sequence of array or None."""
    names = list(problem.outputs())
    arrays = out if isinstance(out, (tuple, list)) else [] if out is None else [out]
    if len(arrays) > len(names):
        raise ValueError(f"out has {len(arrays)} arrays, but the results are {names}")
    return {name: array for name, array in zip(names, arrays, strict=False) if array is not None}


def check_planned(name: str, spec: TensorSpec, planned: TensorSpec) -> None:
    """Refuse an array that is not laid out as planned. It may be better aligned."""
    alignment = min(spec.alignment, planned.alignment)
    if TensorSpec(spec.shape, spec.dtype, strides=spec.strides, alignment=alignment) != planned:
        error = ValueError if spec.dtype == planned.dtype else TypeError
        raise error(f"{name} is {spec}, but the plan is for {planned}")


class Launcher:
    """The base of what can be called with arrays: operations and plans."""

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """All arguments by name, positional ones first."""
        raise NotImplementedError

    def _request_for(self, arguments: dict[str, Any], out: Any) -> Request:
        """Check the arguments. This needs no GPU."""
        raise NotImplementedError

    def _executable_at(self, site: Site, request: Request) -> Executable:
        raise NotImplementedError

    def __call__(self, /, *args: Any, out: Any = None, stream: Any = None, **kwargs: Any) -> Any:
        if stream is not None:
            stream = stream_handle(stream)
        site = local.site
        if out is None or site is None or site.recording or not KINDS.get(type(out)):
            return self._call(args, kwargs, out, stream)
        key: Hashable
        try:
            parts = [self, stream, *kwargs]
            for value in (*args, *kwargs.values(), out):
                if kind := KINDS[type(value)]:
                    parts.append(kind.glance(value))
                else:
                    parts.append(value if type(value) in _EXACT else _exact(value))
            repeat = site.repeats[key := tuple(parts)]
        except (KeyError, TypeError):  # a new type, or an argument that cannot be hashed
            key = repeat = None
        if repeat and not site.probe() and site.probed.value == site.identity:
            launches, watched = repeat
            for read, seen in watched:
                if read() != seen:
                    break
            else:
                launches.run()
                return out
        return self._call(args, kwargs, out, stream, key)

    def _call(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        out: Any,
        stream: int | None,
        repeat_key: Hashable = None,
    ) -> Any:
        site, shortcut, arrays, pointers = self._look_up(args, kwargs, out, stream)
        if shortcut.is_streamless and not (site.recording or (stream and is_captured(stream))):
            if shortcut.fresh:
                shortcut.allocate(arrays, pointers)
            chosen = stream or DEFAULT_STREAM
            launches = shortcut.launches[(chosen, *pointers)]
            (launches or shortcut.bind(site, pointers, chosen)).run()
        else:
            shortcut.run(site, arrays, pointers, stream)
        if repeat_key and shortcut.is_repeatable and site.recording is None:
            operands = shortcut.operands(arrays)
            chosen, others = choose_stream(operands, stream)
            if not others and (launches := shortcut.launches[(chosen, *pointers)]):
                site.repeats[repeat_key] = launches, watch_streams(operands, chosen)
        return shortcut.result(arrays)

    def _look_up(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, stream: int | None = None
    ) -> tuple[Site, Shortcut, list[Array], list[int]]:
        key = [self, len(args), *kwargs]
        arrays, pointers = [], []
        outs = out if isinstance(out, (tuple, list)) else (out,)
        for value in (*args, *kwargs.values(), *outs):
            kind = KINDS.get(type(value), _UNSEEN)
            if kind is _UNSEEN:
                kind = kind_of(value)
            if kind is None:
                key.append(value if type(value) in _EXACT else _exact(value))
            else:
                pointer, geometry = kind.peek(value)
                key += kind, geometry, pointer & _MISALIGNMENT
                arrays.append(value)
                pointers.append(pointer)
        site = local.site
        if site is not None and not site.probe() and site.probed.value == site.identity:
            try:
                if shortcut := site.shortcuts[tuple(key)]:
                    return site, shortcut, arrays, pointers
            except TypeError:
                pass
        site, shortcut = self._prepare(_hashable(key), args, kwargs, out, pointers, stream)
        return site, shortcut, arrays, pointers

    def _prepare(
        self,
        key: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: Any,
        pointers: list[int],
        stream: int | None,
    ) -> tuple[Site, Shortcut]:
        # Without a site, arguments are checked first: their errors should not need a GPU.
        if local.site is not None and (known := (site := current_site()).shortcuts[key]):
            return site, known
        arguments = self._name_arguments(args, kwargs)
        request = self._request_for(arguments, out)
        outputs = name_outputs(request.problem, out)
        if request.problem.accumulates() and outputs.keys() != request.problem.outputs().keys():
            raise ValueError(f"out must hold what to add to, for {list(request.problem.outputs())}")
        named = *arguments.items(), *outputs.items()  # a plain keyword may have an output's name
        given = {name: value for name, value in named if kind_of(value)}
        for name in (*request.problem.inputs(), *outputs):
            if name not in given:
                raise TypeError(f"{name} is a spec, with no memory: specs can only be planned for")
        for name in request.problem.updates():
            spec_of(name, given[name], written=True)
        site = current_site(max(pointers, default=0))
        with minding_captures(site, with_kinds(given.values()), stream):
            executable = self._executable_at(site, request)
        if RESERVE in outputs:
            check_planned(
                f"out ({RESERVE})", spec_of("out", outputs[RESERVE]), executable.outputs[RESERVE]
            )
        shortcut = Shortcut(executable, given)
        if key is not None:
            site.shortcuts[key] = shortcut
        return site, shortcut


def _exact(value: Any) -> Any:
    """An argument as part of a key. Python would take 1, 1.0 and True for one, and 0.0 and -0.0."""
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple([item if type(item) in _EXACT else _exact(item) for item in value])
    if isinstance(value, _FLOATS):
        return kind, value or repr(value)
    return (kind, *map(_exact, value)) if isinstance(value, tuple) else (kind, value)


def _hashable(key: list[Any]) -> Any:
    try:
        hash(frozen := tuple(key))
    except TypeError:
        return None
    return frozen
