"""Picking the fastest engine that passes its trial, by timing the candidates."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator

from cudnn_ffi._loader import AllocFailedError, StatusError
from cudnn_ffi._planning.bench import Bench
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.progress import progress
from cudnn_ffi._planning.search import Search

_CANDIDATES = 32
_CANDIDATES_OF_A_FALLBACK = 8
_SECONDS_PER_ROUTE = 10  # some engines take a second each to compile
_FINALISTS = 3
_STEPS = 4  # a longer program repeats its steps for each slice of a batch


def fastest(search: Search) -> Executable | None:
    """Each route's first choice is varied, and then the winner's later ones, one by one."""
    title = search.request.problem.title
    with progress(lambda count: f"tuning {title}, {count} engines timed") as advance:
        race = _Race(search, advance)
        for index, route in enumerate(search.routes):
            # The legacy API costs more host time, so it is no rival once a graph route has engines.
            if route.api == "graph" or not any(each.api == "graph" for _, each in race.timed):
                race.enter(search.along(index))
        best = race.winner()
        for index in best.program.choices[1:_STEPS] if best and not best.is_plain else ():
            assert best is not None
            race.enter(search.around(best, index))
            best = race.winner() or best
    return best


class _Race:
    def __init__(self, search: Search, advance: Callable[[], None]) -> None:
        self._search, self._advance = search, advance
        self._bench: Bench | None = None
        self._shortage = ""
        self.timed: list[tuple[float, Executable]] = []

    def enter(self, executables: Iterator[Executable]) -> None:
        count = _CANDIDATES_OF_A_FALLBACK if self.timed else _CANDIDATES
        deadline = time.monotonic() + _SECONDS_PER_ROUTE
        for executable in itertools.islice(executables, count):
            self._bench = self._bench or Bench(executable)
            try:
                self.timed.append((self._bench.seconds(executable, rounds=2), executable))
            except StatusError as error:  # most often, its workspace does not fit
                self._search.note(f"{executable.name}: {error}")
                if isinstance(error, AllocFailedError):
                    self._shortage = f"tuning needs copies of the arrays, but {error}"
            self._advance()
            if self.timed and time.monotonic() > deadline:
                break

    def winner(self) -> Executable | None:
        """The fastest that passes its trial, which alone stays in the race."""
        if self._shortage and not self.timed:
            raise AllocFailedError(self._shortage, status="ALLOC_FAILED")
        ranked = (executable for _, executable in sorted(self.timed, key=lambda entry: entry[0]))
        finalists = list(itertools.islice(filter(self._search.admits, ranked), _FINALISTS))
        if self._bench is None or not finalists:
            return None
        # Clocks drift while engines compile, so the best are timed again, back to back.
        times = [
            (self._bench.seconds(executable, rounds=5), executable) for executable in finalists
        ]
        self.timed = [min(times, key=lambda entry: entry[0])]
        return self.timed[0][1]
