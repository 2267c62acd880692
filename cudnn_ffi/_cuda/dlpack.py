"""Reading an array's description from its DLPack capsule."""

from __future__ import annotations

import ctypes
from typing import Any

NO_STREAM = -1  # asks the producer not to order anything
_GPU_DEVICE_TYPES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_WHOLE_NAMES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_READ_ONLY = 1
_LEGACY_STREAM = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(array: Any) -> bool:
    return array.__dlpack_device__()[0] in _GPU_DEVICE_TYPES


def export(array: Any, stream: int) -> Any:
    """The producer orders `stream` after its own work.

    The capsule is left unconsumed, so it cleans up after itself. `array` keeps the memory alive.
    """
    stream = stream or _LEGACY_STREAM
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # the protocol's own way to recognise a producer older than 1.0
        return array.__dlpack__(stream=stream)


def read(capsule: Any) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, str, bool]:
    """Address, shape, byte strides, type and whether it is read-only."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(address)
        tensor, read_only = managed.tensor, bool(managed.flags & _READ_ONLY)
    else:
        tensor, read_only = _Tensor.from_address(address), False
    kind = _TYPE_CODES.get(tensor.code, "opaque")
    dtype = _WHOLE_NAMES.get(tensor.code, f"{kind}{tensor.bits}")
    if tensor.lanes != 1:
        dtype += f"x{tensor.lanes}"
    axes = range(tensor.ndim)
    strides = tuple(tensor.strides[a] * tensor.bits // 8 for a in axes) if tensor.strides else None
    shape = tuple(tensor.shape[a] for a in axes)
    return tensor.data + tensor.byte_offset, shape, strides, dtype, read_only
