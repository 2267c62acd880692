"""A step of a program: one job, and the kernels that could do it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cudnn_ffi._graph import engines
from cudnn_ffi._graph.description import Description
from cudnn_ffi._graph.lowering import lower
from cudnn_ffi._graph.target import Target
from cudnn_ffi._loader import NotSupportedError
from cudnn_ffi._ops.core.kernels import GraphCall, Kernel
from cudnn_ffi._ops.core.problem import Options


class Saved(NamedTuple):
    """A chosen kernel as plain data."""

    name: str
    fingerprint: str = ""  # of the job that `data` does
    data: str = ""


class Step:
    def __init__(self, candidates: Callable[[], Iterable[Kernel]], has_choice: bool) -> None:
        self._candidates = candidates
        self.has_choice = has_choice
        self.fingerprint = ""

    def kernels(self, reasons: list[str], name: str | None = None) -> Iterator[Kernel]:
        """The kernels, or those called `name`, best first. Objections go to `reasons`."""
        return (kernel for kernel in self._candidates() if name in (None, kernel.name))

    def restore(self, saved: Saved) -> Kernel:
        for kernel in self.kernels([], saved.name):
            return kernel
        raise NotSupportedError(f"{saved.name} is not available here", status="NOT_SUPPORTED")


class GraphStep(Step):
    has_choice = True

    def __init__(self, target: Target, description: Description, options: Options) -> None:
        self._target = target
        self._description = description
        self.fingerprint = hashlib.sha256(str(description).encode()).hexdigest()
        self._banned = {"DOWN_CONVERT_INPUTS": "it computes in a narrower type"}
        if description.multiplies_float32 and not options.allow_tf32:
            self._banned["TENSOR_CORE"] = "it rounds float32 to TF32, and allow_tf32 is False"
        if options.deterministic:
            self._banned["NONDETERMINISTIC"] = "it is not deterministic"

    def kernels(self, reasons: list[str], name: str | None = None) -> Iterator[Kernel]:
        target, description = self._target, self._description
        reasons.append(f"graph:\n{description}")
        for configuration in engines.configurations(lower(description, target), target, reasons):
            if banned := configuration.notes & self._banned.keys():
                reasons.append(f"an engine was passed over since {self._banned[min(banned)]}")
            elif name in (None, configuration.name) and (
                plan := engines.build(configuration, target, reasons)
            ):
                yield GraphCall(target, description, configuration.name, plan)

    def restore(self, saved: Saved) -> Kernel:
        if not saved.data or saved.fingerprint != self.fingerprint:
            return super().restore(saved)
        plan = engines.from_json(saved.data, self._target)
        return GraphCall(self._target, self._description, saved.name, plan)
