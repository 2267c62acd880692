"""A line on the terminal once a wait is long, erased at the end."""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress(words: Callable[[int], str]) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step. `words` tell of so many steps."""
    started, counter, width = time.monotonic(), itertools.count(1), 0

    def advance() -> None:
        nonlocal width
        count, elapsed = next(counter), time.monotonic() - started
        if elapsed >= _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            line = f"cudnn_ffi: {words(count)} in {elapsed:.0f} s"
            width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if width:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)
