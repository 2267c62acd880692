"""Many launches of a bound call as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable

from cudnn_ffi._cuda.capture import Recording
from cudnn_ffi._cuda.driver import CaptureError
from cudnn_ffi._planning.executable import Launches
from cudnn_ffi._tensors.variables import Values


class Replay:
    """Stands in for `Launches`. A CUDA graph freezes host values, so it waits for a repeat."""

    def __init__(self, launches: Launches, bind: Callable[[int], Launches]) -> None:
        """`bind` gives the same launches on another stream."""
        self._launches, self._bind = launches, bind
        self.handle, self.calls = launches.handle, launches.calls
        self.values: Values | None = None
        self._last: Values | None = None
        self._recorded: Values | None = None
        self._recording: Recording | None = None
        self._can_record = True

    def assign(self, values: Values) -> None:
        self.values = values

    def run_again(self) -> None:
        values, last, self._last = self.values, self._last, self.values
        assert values is not None
        if values != self._recorded and values == last and self._can_record:
            self._record(values)
        if self._recording and values == self._recorded:
            self._recording.replay(self._launches.stream)
        else:
            self._launches.run(values)

    def _record(self, values: Values) -> None:
        try:
            with Recording(None) as recording:
                recording.keep(twin := self._bind(recording.stream))
                twin.run(values)
            self._recording, self._recorded = recording, values
        except CaptureError:  # as for cuDNN 7's CTC loss
            self._can_record = False
