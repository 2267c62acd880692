"""Picking the fastest engine that passes its trial, by timing the candidates."""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator

from cudnn_ffi._loader import AllocFailedError, StatusError
from cudnn_ffi._planning.bench import Bench
from cudnn_ffi._planning.executable import Executable
from cudnn_ffi._planning.search import Search

_CANDIDATES = 32
_CANDIDATES_OF_A_FALLBACK = 8
_SECONDS_PER_ROUTE = 10  # some engines take a second each to compile
_FINALISTS = 3
_QUIET_SECONDS = 1.0


def fastest(search: Search) -> Executable | None:
    """The legacy API costs more host time, so it is no rival once a graph route has engines."""
    bench: Bench | None = None
    timed: list[tuple[float, Executable]] = []
    shortage = ""
    with _progress(search.request.problem.title) as advance:
        for index, route in enumerate(search.routes):
            if route.api == "legacy" and any(executable.api == "graph" for _, executable in timed):
                continue
            count = _CANDIDATES_OF_A_FALLBACK if timed else _CANDIDATES
            deadline = time.monotonic() + _SECONDS_PER_ROUTE
            for executable in itertools.islice(search.along(index), count):
                bench = bench or Bench(executable)
                try:
                    timed.append((bench.seconds(executable, rounds=2), executable))
                except StatusError as error:  # most often, its workspace does not fit
                    search.note(f"{executable.name}: {error}")
                    shortage = str(error) if isinstance(error, AllocFailedError) else shortage
                advance()
                if timed and time.monotonic() > deadline:
                    break
    if shortage and not timed:
        raise AllocFailedError(
            f"tuning needs copies of the arrays, but {shortage}", status="ALLOC_FAILED"
        )
    ranked = (executable for _, executable in sorted(timed, key=lambda entry: entry[0]))
    finalists = list(itertools.islice(filter(search.admits, ranked), _FINALISTS))
    if bench is None or not finalists:
        return None
    # Clocks drift while engines compile, so the best are timed again, back to back.
    return min(finalists, key=lambda executable: bench.seconds(executable, rounds=5))


@contextlib.contextmanager
def _progress(title: str) -> Iterator[Callable[[], None]]:
    """A line on the terminal once the wait is long, erased at the end."""
    started, counter, width = time.monotonic(), itertools.count(1), 0

    def advance() -> None:
        nonlocal width
        count, elapsed = next(counter), time.monotonic() - started
        if elapsed >= _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            line = f"cudnn_ffi: tuning {title}, {count} engines timed in {elapsed:.0f} s"
            width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if width:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)
