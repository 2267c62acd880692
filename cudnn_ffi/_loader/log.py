"""Route cuDNN's own log to Python's logging."""

import atexit
import ctypes
import itertools
import logging
import operator
from typing import Any

_LOGGER = logging.getLogger("cudnn_ffi.cudnn")
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO)  # by cudnnSeverity_t
_MAX_LINES = 200

# Never freed: another thread may be inside a callback when it is replaced.
_callbacks: list[Any] = []
# By each forwarded library's `checked`, the arguments that put its earlier callback back.
_earlier: dict[Any, tuple[Any, ...]] = {}


def forward(ffi: Any, checked: Any, level: int | str | None, limit: int) -> None:
    if level is None:
        return _stop(checked)
    threshold = logging.getLevelName(level.upper()) if isinstance(level, str) else level
    if isinstance(threshold, str):
        raise ValueError(f"level must be 'ERROR', 'WARNING', 'INFO' or None, not {level!r}")
    mask = sum(1 << severity for severity, own in enumerate(_LEVELS) if own >= threshold)
    if operator.index(limit) < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    counter = itertools.count()

    def receive(severity: int, _user_data: Any, _debug: Any, message: Any) -> None:
        count = next(counter)
        if count < limit:
            _LOGGER.log(_LEVELS[severity], "%s", _text(ffi, message))
        elif count == limit:
            _LOGGER.warning(
                "cuDNN's log passed its limit of %d records; the rest is dropped", limit
            )

    if checked not in _earlier:
        _earlier[checked] = _current_setting(ffi, checked)
        atexit.register(_stop, checked)  # C++ destructors log after Python is gone.
    callback = ffi.callback("cudnnCallback_t", receive)
    _callbacks.append(callback)
    _LOGGER.setLevel(threshold)
    checked.cudnnSetCallback(mask, ffi.NULL, callback)


def _current_setting(ffi: Any, checked: Any) -> tuple[Any, ...]:
    slots = [ffi.new(f"{kind} *") for kind in ("unsigned", "void *", "cudnnCallback_t")]
    checked.cudnnGetCallback(*slots)
    mask, user_data, callback = (slot[0] for slot in slots)
    if not mask:
        # Once given a callback, cuDNN 9 logs errors whatever the mask: to stderr if it is null.
        # So silence is a C function that ignores its arguments and has no effect.
        harmless = ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p)
        callback = ffi.cast("cudnnCallback_t", harmless.value)
    return mask, user_data, callback


def _stop(checked: Any) -> None:
    if checked in _earlier:
        checked.cudnnSetCallback(*_earlier.pop(checked))


def _text(ffi: Any, message: Any) -> str:
    """A message is a run of C strings that ends with an empty one."""
    lines: list[bytes] = []
    while len(lines) < _MAX_LINES and (line := ffi.string(message)):
        lines.append(line)
        message += len(line) + 1
    return b"\n".join(lines).decode(errors="replace").strip()
