"""A machine whose GPU runs nothing, and keeps a list of what it was told to run."""

import contextlib
import ctypes
import functools
import gc
import os

from cudnn_ffi._backend.driver_stub import provide_driver
from cudnn_ffi._cuda import devices, driver, site
from cudnn_ffi._cuda.context import current_context
from cudnn_ffi._tensors.dtypes import encode
from tests.launches.driver import GLOBAL, Address, Driver
from tests.launches.recorder import Recorder


class Array:
    """Of a library that has only the CUDA array interface."""

    def __init__(self, spec, address, stream=None):
        self.spec, self.address, self.dtype = spec, Address(address), spec.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": spec.shape,
            "strides": tuple(stride * spec.itemsize for stride in spec.strides),
            "typestr": encode(0, spec.dtype).dtype.str,
            "stream": stream,
        }


class Machine:
    def __init__(self):
        os.environ["CUDNN_FFI_CACHE_LIMIT"] = "0"
        provide_driver()
        self.driver = Driver()
        self.cudnn = Recorder(self.driver)
        driver.raw = lambda: self.driver
        site.context_probe = lambda: (lambda: 0, ctypes.c_uint64(1))

    def reset(self):
        self.driver.reset()
        self.cudnn.faults.clear()
        devices.describe_device.cache_clear()
        site.local.site, site.local.sites = None, {}
        gc.collect()
        current_context().left_by_threads.clear()

    def array(self, spec, stream=None):
        shift = spec.alignment % 16
        return Array(spec, self.driver.allocate(spec.nbytes + shift) + shift, stream)

    def arrays_for(self, plan):
        """Its inputs and its outputs, by name."""
        return ({n: self.array(s) for n, s in each.items()} for each in (plan.inputs, plan.outputs))

    def launches(self, call, *args, **kwargs):
        """What one call queues."""
        self.driver.launches.clear()
        call(*args, **kwargs)
        return list(self.driver.launches)

    def words_of(self, plan):
        """What a plan queues on fresh arrays, line by line."""
        inputs, outputs = self.arrays_for(plan)
        launches = self.launches(plan, **inputs, out=list(outputs.values()))
        return list(in_words(launches, inputs | outputs))

    def is_allocated(self, launches):
        return all(a.base in self.driver.allocations for each in launches for a in each.addresses)

    @contextlib.contextmanager
    def foreign_capture(self, stream):
        """In the strict mode that PyTorch uses."""
        self.driver.cuStreamBeginCapture_v2(stream, GLOBAL)
        graph = self.driver.captures[stream]
        try:
            yield graph
        finally:
            del self.driver.captures[stream]
        assert not graph.is_broken


def address_of(array):
    return array.address if isinstance(array, Array) else Address(array._memory.pointer)


def in_words(launches, arrays):
    """One line for each launch and graph node. Memory that is no named array is the workspace."""
    names = {address_of(array).base: name for name, array in arrays.items()}

    def words(item):
        if isinstance(item, Address):
            return f"{names.get(item.base, 'ws')}+{item - item.base}".removesuffix("+0")
        return "".join(map(words, item)) if isinstance(item, list) else item

    for launch in launches:
        if launch.function == "cudnnBackendExecute":
            *nodes, workspace = map(words, launch.arguments)
            yield from [f"{launch.function}({workspace})", *(f"  {node}" for node in nodes)]
        else:
            yield f"{launch.function}({', '.join(map(words, launch.arguments))})"


the_machine = functools.cache(Machine)
