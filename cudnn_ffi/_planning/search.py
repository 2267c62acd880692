"""Finding the engines that can compute a request."""

from __future__ import annotations

import dataclasses
import functools
import re
import textwrap
from collections.abc import Iterator
from typing import NoReturn

from cudnn_ffi._backend.target import Target
from cudnn_ffi._cuda.memory import check_not_full
from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._loader import (
    AllocFailedError,
    CudnnError,
    FeatureUnavailableError,
    NotSupportedError,
    StatusError,
)
from cudnn_ffi._planning.bench import Bench
from cudnn_ffi._planning.calls import Kernel
from cudnn_ffi._planning.executable import Choice, Engine
from cudnn_ffi._planning.problem import Options, Request
from cudnn_ffi._planning.program import Program, unsupported
from cudnn_ffi._planning.steps import Step, Wanted
from cudnn_ffi._planning.trial import NoTrialError, Trial

_RUN_TIME_FAILURE = re.compile("CUDNN_STATUS_(INTERNAL_ERROR|EXECUTION_FAILED|NOT_INITIALIZED)")


class Search:
    def __init__(self, request: Request, target: Target) -> None:
        self.request = request
        self.target = target
        self.routes = request.routes()
        self._reasons: list[str] = []
        self._errors: list[CudnnError] = []
        self._trial = Trial(request, functools.partial(_plainest, target))
        self.has_tried = False
        self._dropped: set[tuple[int, str]] = set()

    def __iter__(self) -> Iterator[Engine]:
        """The engines that the table of faults leaves, best first. None has had a trial."""
        for route in range(len(self.routes)):
            yield from self.along(route)

    def default(self) -> Engine:
        """The best engine. cuDNN's first choice has a trial only if it is compiled or suspect."""
        for engine in self:
            if self.target.handle and not (engine.is_suspect or self._dropped):
                engine.is_proven = True
            if self.admits(engine):
                return engine
        self.fail()

    def along(self, route: int) -> Iterator[Engine]:
        """The engines of one route, best first. Each is built when it is reached."""
        try:
            yield from self._engines(route)
        except AllocFailedError:
            raise
        except (StatusError, FeatureUnavailableError) as error:
            self._errors.append(error.with_traceback(None))
            self.note(str(error))

    def admits(self, engine: Engine) -> bool:
        """Give the engine its trial. Where none can run, the table of faults has decided."""
        if engine.is_plain and (engine.api == "graph" or not engine.is_compiled):
            engine.is_proven = True  # there is no plainer road
        if engine.is_proven or self.target.handle is None or not current_site().may_wait:
            return True
        try:
            objection = self._trial.objection(engine)
        except NoTrialError:
            return True
        self.has_tried = True
        if objection:
            self._drop(engine, objection)
        engine.is_proven = not objection
        return engine.is_proven

    def restore(self, choice: Choice, is_proven: bool) -> Engine:
        program = self._program(choice.route)
        pairs = zip(program.steps, choice.kernels, strict=True)
        kernels = [step.restore(saved, is_proven) for step, saved in pairs]
        engine = Engine(self.request, choice.route, program, kernels)
        engine.is_proven = is_proven
        return engine

    def _drop(self, engine: Engine, objection: str) -> None:
        import logging  # Slow to import, and seldom needed.

        self.note(f"{engine.name} failed its trial: {objection}")
        self._dropped.add((engine.route, _family(engine.varied)))
        logging.getLogger("cudnn_ffi").warning(
            "Dropped an engine of cuDNN %s that failed its trial: %s. It was %s, for %s",
            *(self.target.library.version, objection, engine.name, self.request.problem),
        )

    def note(self, reason: str) -> None:
        """Remember why an engine was of no use."""
        self._reasons.append(reason)

    def fail(self) -> NoReturn:
        """Say why there was no engine."""
        errors, request = self._errors, self.request
        lacking = [error for error in errors if isinstance(error, FeatureUnavailableError)]
        if len(lacking) == len(self.routes):
            raise FeatureUnavailableError(str(lacking[0]))
        if self.target.handle and any(map(_RUN_TIME_FAILURE.search, self._reasons)):
            check_not_full(f"no engine for {request.problem.title} could be loaded")
        reasons = (textwrap.indent(reason, "    ")[4:] for reason in dict.fromkeys(self._reasons))
        raise NotSupportedError(
            f"cuDNN {self.target.library.version} has no engine for {request.problem}\n  - "
            + "\n  - ".join(reasons),
            status="NOT_SUPPORTED",
        )

    def _program(self, route: int) -> Program:
        program = Program(self.request, self.target)
        program.avoid("dropped_gpu")
        program.library.require(f"{self.routes[route].api}_api")
        self.routes[route].lower(program)
        return program

    def _engines(self, route: int) -> Iterator[Engine]:
        """Only the first step that has a choice varies; later ones take their best kernel."""
        program = self._program(route)
        if not program.steps:
            yield Engine(self.request, route, program, [])
            return
        varied = program.steps[program.varied]
        best = {
            step: next(self._kernels(program, step)) for step in program.steps if step is not varied
        }
        for kernel in self._kernels(
            program, varied, lambda name: (route, _family(name)) not in self._dropped
        ):
            kernels = [best.get(step, kernel) for step in program.steps]
            engine = Engine(self.request, route, program, kernels)
            if not program.needs_rehearsal or self._launches(engine):
                yield engine
                if engine.is_plain:
                    return

    def _kernels(self, program: Program, step: Step, wanted: Wanted = bool) -> Iterator[Kernel]:
        """The kernels within the workspace limit. There is at least one, or it raises."""
        limit, found = self.request.options.workspace_limit, False
        for kernel in step.kernels(self._reasons, wanted):
            if limit is None or program.scratch_size + kernel.workspace_size <= limit:
                found = True
                yield kernel
            else:
                needed = program.scratch_size + kernel.workspace_size
                self.note(f"an engine needs {needed} bytes, over workspace_limit={limit}")
        if not found:
            unsupported("no engine is left")

    def _launches(self, engine: Engine) -> bool:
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


def _family(name: str) -> str:
    """A graph engine's name without its knobs: a fault of one setting discredits them all."""
    return name.partition(" (")[0] if name.startswith("engine ") else name


def _plainest(target: Target, request: Request) -> Engine | None:
    """The engine of the first plain route, with no graph engine in it if that can be done."""
    is_legacy = any(route.plain and route.api == "legacy" for route in request.problem.routes())
    options = Options.parse({"library": target.library, "api": "legacy" if is_legacy else None})
    search = Search(dataclasses.replace(request, options=options), target)
    routes = (index for index, route in enumerate(search.routes) if route.plain)
    return next((engine for route in routes for engine in search.along(route)), None)
