"""What the driver knows about an address."""

from __future__ import annotations

from typing import NamedTuple

from cudnn_ffi._cuda import driver
from cudnn_ffi._cuda.driver import ffi

DEVICE_MEMORY = 2


class Allocation(NamedTuple):
    """All zeros (and a negative device) for an address that CUDA did not hand out."""

    context: int
    memory_type: int
    serial: int  # never used twice in a process
    managed: int
    device: int
    start: int
    size: int


_ATTRIBUTES = ffi.new("int[]", [1, 2, 7, 8, 9, 11, 12])  # CUpointer_attribute, in field order


def allocation_at(pointer: int) -> Allocation:
    count = len(_ATTRIBUTES)
    values = ffi.new("uint64_t[]", count)
    slots = ffi.new("void *[]", [values + index for index in range(count)])
    driver.call("cuPointerGetAttributes", count, _ATTRIBUTES, slots, pointer)
    return Allocation(*values)
