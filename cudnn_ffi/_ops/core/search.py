"""Finding the engines that can compute a request."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import NoReturn

from cudnn_ffi._graph.target import Target
from cudnn_ffi._loader import (
    AllocFailedError,
    CudnnError,
    FeatureUnavailableError,
    NotSupportedError,
    StatusError,
)
from cudnn_ffi._ops.core.bench import Bench
from cudnn_ffi._ops.core.engine import Choice, Engine
from cudnn_ffi._ops.core.kernels import Kernel
from cudnn_ffi._ops.core.problem import Request
from cudnn_ffi._ops.core.program import Program, unsupported
from cudnn_ffi._ops.core.steps import Step


class Search:
    def __init__(self, request: Request, target: Target) -> None:
        self.request = request
        self.target = target
        self.routes = request.routes()
        self._reasons: list[str] = []
        self._errors: list[CudnnError] = []

    def __iter__(self) -> Iterator[Engine]:
        for route in range(len(self.routes)):
            yield from self.along(route)

    def along(self, route: int) -> Iterator[Engine]:
        """The engines of one route, best first. Each is built when it is reached."""
        try:
            yield from self._engines(route)
        except AllocFailedError:
            raise
        except (StatusError, FeatureUnavailableError) as error:
            self._errors.append(error.with_traceback(None))
            self.note(str(error))

    def restore(self, choice: Choice) -> Engine:
        program = self._program(choice.route)
        pairs = zip(program.steps, choice.kernels, strict=True)
        kernels = [step.restore(saved) for step, saved in pairs]
        return Engine(self.request, choice.route, program, kernels)

    def note(self, reason: str) -> None:
        """Remember why an engine was of no use."""
        self._reasons.append(reason)

    def fail(self) -> NoReturn:
        """Say why there was no engine."""
        errors, request = self._errors, self.request
        lacking = [error for error in errors if isinstance(error, FeatureUnavailableError)]
        if len(lacking) == len(self.routes):
            raise FeatureUnavailableError(str(lacking[0]))
        reasons = (textwrap.indent(reason, "    ")[4:] for reason in dict.fromkeys(self._reasons))
        raise NotSupportedError(
            f"cuDNN {self.target.library.version} has no engine for {request.problem}\n  - "
            + "\n  - ".join(reasons),
            status="NOT_SUPPORTED",
        )

    def _program(self, route: int) -> Program:
        program = Program(self.request, self.target)
        if self.routes[route].api == "graph":
            program.library.require("graph_api")
        self.routes[route].lower(program)
        return program

    def _engines(self, route: int) -> Iterator[Engine]:
        """Only the first step that has a choice varies; later ones take their best kernel."""
        program = self._program(route)
        if not program.steps:
            yield Engine(self.request, route, program, [])
            return
        varied = next((step for step in program.steps if step.has_choice), program.steps[0])
        best = {
            step: next(self._kernels(program, step)) for step in program.steps if step is not varied
        }
        for kernel in self._kernels(program, varied):
            kernels = [best.get(step, kernel) for step in program.steps]
            engine = Engine(self.request, route, program, kernels)
            if not program.needs_trial or self._passes_trial(engine):
                yield engine

    def _kernels(self, program: Program, step: Step) -> Iterator[Kernel]:
        """The kernels within the workspace limit. There is at least one, or it raises."""
        limit, found = self.request.options.workspace_limit, False
        for kernel in step.kernels(self._reasons):
            if limit is None or program.scratch_size + kernel.workspace_size <= limit:
                found = True
                yield kernel
            else:
                needed = program.scratch_size + kernel.workspace_size
                self.note(f"an engine needs {needed} bytes, over workspace_limit={limit}")
        if not found:
            unsupported("no engine is left")

    def _passes_trial(self, engine: Engine) -> bool:
        if self.target.handle is None:
            return True
        try:
            Bench(engine).try_out(engine)
        except AllocFailedError:
            raise
        except StatusError as error:
            self.note(str(error))
            return False
        return True
