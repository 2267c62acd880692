"""Find, check, open and dispatch to cuDNN. Only this package compares version numbers."""

from .dispatch import load
from .errors import (
    AllocFailedError,
    BadParamError,
    CudnnError,
    ExecutionFailedError,
    FeatureUnavailableError,
    InternalError,
    LibraryLoadError,
    LibraryNotFoundError,
    NoDeviceError,
    NotInitializedError,
    NotSupportedError,
    StatusError,
)
from .library import Library
from .search import Installation, installations
from .version import Version

__all__ = [
    "AllocFailedError",
    "BadParamError",
    "CudnnError",
    "ExecutionFailedError",
    "FeatureUnavailableError",
    "Installation",
    "InternalError",
    "Library",
    "LibraryLoadError",
    "LibraryNotFoundError",
    "NoDeviceError",
    "NotInitializedError",
    "NotSupportedError",
    "StatusError",
    "Version",
    "installations",
    "load",
]
