"""Engines that are compiled at run time ask for a CUDA driver even to plan for a recorded GPU."""

import contextlib
import ctypes

from cudnn_ffi._loader import folders, system

ADVICE = (
    "it is compiled at run time, which needs a CUDA driver or NVIDIA's stub of one even with no "
    "GPU. Install conda-forge's cuda-driver-dev, or set CUDA_HOME to a CUDA toolkit"
)
_PLACES = ("stubs/libcuda.so", "../targets/*/lib/stubs/libcuda.so")


def provide_driver() -> None:
    """Open the driver or else NVIDIA's stub, which has the same soname, if there is either."""
    if system.WINDOWS:
        return
    searched = [*folders.conda(), *folders.machine_wide()]
    stubs = (path for folder in searched for path in folders.matching(folder, *_PLACES))
    for name in ("libcuda.so.1", *stubs):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(name))
            return
