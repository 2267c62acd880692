"""Releasing a resource when its owner is collected, without losing a Ctrl-C."""

from __future__ import annotations

import _thread
import sys
import weakref
from collections.abc import Callable, Generator


class Finalizer:
    """Calls `release` once: when `owner` is collected or this is called, but not at exit."""

    def __init__(self, owner: object, release: Callable[[], object]) -> None:
        self._release = release
        next(watcher := self._watch())
        _waiting[self] = weakref.ref(owner, watcher.send)

    def __call__(self) -> None:
        if self.detach():
            self._release()

    def detach(self) -> bool:
        """Give up the duty to release, and tell whether it was still to be done."""
        return _waiting.pop(self, None) is not None

    def _watch(self) -> Generator[None, object, None]:
        """Python discards what a finalizer raises, so an interrupt is sent again from outside.

        A function could be interrupted before its `try`. A generator resumes inside it.
        """
        is_finalizing = sys.is_finalizing
        try:
            yield
            if not is_finalizing():
                self()
        except KeyboardInterrupt:
            while True:
                try:
                    self()
                    _thread.start_new_thread(_thread.interrupt_main, ())
                    break
                except KeyboardInterrupt:  # the new thread was so quick that it landed here
                    pass
        yield


_waiting: dict[Finalizer, weakref.ref[object]] = {}
