"""The descriptor of dropout, and the state of its random generators."""

from __future__ import annotations

from cudnn_ffi._arguments import integer, real
from cudnn_ffi._cuda.arrays import Array, kind_of, spec_of
from cudnn_ffi._cuda.device_array import DeviceArray
from cudnn_ffi._cuda.memory import check_reachable
from cudnn_ffi._cuda.site import Handle, current_site
from cudnn_ffi._cuda.streams import DEFAULT_STREAM
from cudnn_ffi._descriptors.base import Descriptor
from cudnn_ffi._loader import Library
from cudnn_ffi._tensors.spec import TensorSpec


def checked_probability(probability: object, name: str = "probability") -> float:
    if not 0 <= (value := real(name, probability)) <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {probability}")
    return value


def _state_size(handle: Handle) -> int:
    size = handle.library.ffi.new("size_t *")
    handle.library.checked.cudnnDropoutGetStatesSize(handle.pointer, size)
    return int(size[0])


def check_state(state: TensorSpec, handle: Handle) -> None:
    if state != (expected := TensorSpec(_state_size(handle), "uint8")):
        raise ValueError(
            f"state must come from dropout_state() on this model of GPU, which gives {expected}, "
            f"not {state}"
        )


class DropoutDescriptor(Descriptor):
    """Dropout that zeroes elements with `probability`. It needs a GPU.

    Forward passes draw from `state`, a result of `dropout_state`, which the descriptor keeps alive.
    """

    _c_name = "Dropout"
    _shown = ("probability",)

    def __init__(
        self, probability: float, state: Array | None = None, *, library: Library | None = None
    ) -> None:
        self._probability = checked_probability(probability)
        spec = None if state is None else spec_of("state", state, written=True)
        super().__init__(library)
        self._cudnn = current_site().handle(self.library)
        self._state = state
        self._configure("cudnnSetDropoutDescriptor", 0, 0)
        if spec and (kind := kind_of(state)):
            check_state(spec, self._cudnn)
            pointer = kind.peek(state)[-1]
            check_reachable("state", pointer, spec.nbytes, self._cudnn.context)
            self._draw_from(pointer, spec.nbytes)

    def _configure(self, function: str, pointer: int, size: int, seed: int = 0) -> None:
        address = self.library.ffi.cast("void *", pointer)
        self._set(function, self._cudnn.pointer, self._probability, address, size, seed)

    def _draw_from(self, pointer: int, size: int) -> None:
        """Use generators that are seeded already. This does not touch the GPU."""
        self._configure("cudnnRestoreDropoutDescriptor", pointer, size)

    @property
    def probability(self) -> float:
        return self._probability


def dropout_state(seed: int, *, library: Library | None = None) -> DeviceArray:
    """Seeded random generators for `dropout`, which advances them. This waits for the GPU.

    Equal seeds give equal sequences of masks on one model of GPU. A copy of the array resumes the
    sequence where it was taken.
    """
    if not 0 <= (seed := integer("seed", seed)) < 2**64:
        raise ValueError(f"seed must be between 0 and 2**64 - 1, not {seed}")
    descriptor = DropoutDescriptor(0, library=library)
    size = _state_size(descriptor._cudnn)
    state = DeviceArray(size, "uint8")
    state._wait()  # refuses during a capture, before anything is launched
    descriptor._cudnn.set_stream(DEFAULT_STREAM)
    descriptor._configure("cudnnSetDropoutDescriptor", state._memory.pointer, size, seed)
    state._wait()
    return state
