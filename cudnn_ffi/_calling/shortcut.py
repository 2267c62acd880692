"""From a planned call and its arrays to launches: on a stream, or into a capture."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Mapping
from typing import Any

from cudnn_ffi._calling.overlap import check_overlap
from cudnn_ffi._cuda import driver
from cudnn_ffi._cuda.arrays import Array, Kind, kind_of
from cudnn_ffi._cuda.cache import Cache
from cudnn_ffi._cuda.memory import check_reachable
from cudnn_ffi._cuda.ordering import Operands, captured_among, choose_stream, run_in_order
from cudnn_ffi._cuda.recorded import Capture, foreign_capture
from cudnn_ffi._cuda.site import Site
from cudnn_ffi._cuda.streams import DEFAULT_STREAM, check_stream
from cudnn_ffi._planning.executable import Executable, Launches
from cudnn_ffi._tensors.spec import is_dense


@functools.lru_cache(maxsize=256)
def _result_type(names: tuple[str, ...]) -> Any:
    def reduce(results: Any) -> Any:  # pickle could not find the class by its name
        return _unpickle_results, (names, *results)

    return type("Results", (namedtuple("Results", names),), {"__slots__": (), "__reduce__": reduce})


def _unpickle_results(names: tuple[str, ...], *arrays: Array) -> Any:
    return _result_type(names)(*arrays)


class Shortcut:
    """What all calls with one key share."""

    def __init__(self, executable: Executable, given: Mapping[str, Array]) -> None:
        self.executable = executable
        self.fresh = [spec for name, spec in executable.outputs.items() if name not in given]
        if not all(map(is_dense, self.fresh)):
            raise ValueError("out must be given: the plan was made for one with gaps")
        self.names = [*given, *(name for name in executable.outputs if name not in given)]
        self._model = self.names.index(next(iter(executable.inputs | executable.outputs)))
        self.kinds: list[Kind] = [kind_of(array) for array in given.values()]  # type: ignore[misc]
        self.kinds += [self.kinds[self._model].of_results] * len(self.fresh)
        self.is_streamless = not any(kind.names_streams for kind in self.kinds)
        results = tuple(executable.outputs) or executable.request.problem.updates()[:1]
        self.results = [self.names.index(name) for name in results]
        self.result_type = _result_type(results) if len(results) > 1 else None
        is_quick = all(type(kind).glance is not Kind.glance for kind in self.kinds)
        self.is_repeatable = is_quick and not self.fresh and self.result_type is None
        self.launches: Cache[tuple[int, ...], Launches] = Cache(128)

    def allocate(self, arrays: list[Array], pointers: list[int]) -> None:
        """Append the results that the caller gave no `out` for."""
        kind, model = self.kinds[self._model], arrays[self._model]
        for spec in self.fresh:
            arrays.append(kind.empty(model, spec))
            pointers.append(kind.of_results.peek(arrays[-1])[0])

    def result(self, arrays: list[Array]) -> Any:
        if self.result_type is None:
            return arrays[self.results[0]]
        return self.result_type._make([arrays[index] for index in self.results])

    def operands(self, arrays: list[Array]) -> Operands:
        """The arrays with their kinds; that of the first input leads, as it picks the stream."""
        pairs = list(zip(self.kinds, arrays, strict=True))
        return [pairs.pop(self._model), *pairs] if self._model else pairs

    def bind(self, site: Site, pointers: list[int], stream: int) -> Launches:
        named = self._checked(site, pointers)
        if stream != DEFAULT_STREAM:
            check_stream(stream, site.context)
        workspace = site.workspace(stream, self.executable.workspace_size)
        launches = self.executable.bind(named, workspace, stream)
        self.launches[(stream, *pointers)] = launches
        return launches

    def _checked(self, site: Site, pointers: list[int]) -> dict[str, int]:
        executable, named = self.executable, dict(zip(self.names, pointers, strict=True))
        for name, spec in (executable.inputs | executable.outputs).items():
            if size := spec.nbytes:
                check_reachable(name, named[name], size, site.context)
        check_overlap(executable, named)
        return named

    def run(self, site: Site, arrays: list[Array], pointers: list[int], stream: int | None) -> None:
        """Allocate and launch, with due regard for captures and other libraries' streams."""
        # A result that is yet to be made will be on the stream of its model.
        operands = self.operands(arrays + [arrays[self._model]] * len(self.fresh))
        chosen, others = choose_stream(operands, stream)
        if site.recording:
            return self._record(site, site.recording, arrays, pointers, stream)
        if captured := captured_among(chosen, others):
            chosen, *forked = captured
            with driver.relaxed(), site.event.between(chosen, forked):
                capture = foreign_capture(site.context, chosen)
                return self._record(site, capture, arrays, pointers, stream)
        self.allocate(arrays, pointers)
        launches = self.launches[(chosen, *pointers)] or self.bind(site, pointers, chosen)
        run_in_order(site, operands, chosen, others, launches.run)

    def _record(
        self,
        site: Site,
        capture: Capture,
        arrays: list[Array],
        pointers: list[int],
        requested: int | None,
    ) -> None:
        self.allocate(arrays, pointers)
        capture.admit(self.operands(arrays), requested)
        named, executable = self._checked(site, pointers), self.executable
        workspace = capture.workspace(executable.workspace_size)
        launches = executable.bind(named, workspace, capture.stream)
        capture.kept.append(launches)
        launches.run()
