"""The single calls that a plan is made of: to the legacy API, the graph API or the driver."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from cudnn_ffi._backend import engines
from cudnn_ffi._backend.description import Description
from cudnn_ffi._backend.descriptor import BackendDescriptor
from cudnn_ffi._backend.target import Target
from cudnn_ffi._cuda import driver
from cudnn_ffi._descriptors.base import Descriptor
from cudnn_ffi._descriptors.tensor import FilterDescriptor, TensorDescriptor
from cudnn_ffi._loader import Library, StatusError
from cudnn_ffi._tensors.dtypes import encode
from cudnn_ffi._tensors.spec import TensorSpec, preferred_layout
from cudnn_ffi._tensors.view import View


class Launch(NamedTuple):
    """A call with all its arguments in place."""

    call: Callable[[], int]
    fail: Callable[[int], None]  # raises for a status other than 0
    kept: object  # what the arguments point to


class Addresses(NamedTuple):
    buffers: dict[str, int]
    workspace: int
    stream: int

    def of(self, operand: View) -> int:
        return self.buffers[operand.buffer] + operand.offset


class Call(Protocol):
    name: str
    workspace_size: int

    def bind(self, addresses: Addresses) -> Launch: ...

    def export(self) -> str:
        """What lets it be restored without a search, if anything does."""


@dataclass(frozen=True)
class Workspace:
    """Stands for a legacy call's workspace: its address and its size, in either order."""

    size: int


def workspace_among(arguments: Sequence[object]) -> int:
    return max((each.size for each in arguments if isinstance(each, Workspace)), default=0)


def c_arguments(target: Target, function: str, arguments: Sequence[object]) -> list[Any]:
    """Spell out `arguments` as the C signature of `function` asks, but for addresses and handles.

    The cuDNN handle is implied. A `View` gives its descriptor, its address, or both where one
    follows the other; None does the same with NULL. A float that is passed by address takes the
    type that cuDNN scales the first operand's data with; indices are no data.
    """
    library = target.library
    ffi = library.ffi
    address, size, handle = map(ffi.typeof, ("void *", "size_t", "cudnnHandle_t"))
    tensor, filter_ = map(ffi.typeof, ("cudnnTensorDescriptor_t", "cudnnFilterDescriptor_t"))
    parameters = [*ffi.typeof(getattr(library.raw, function)).args, None]
    dtype = next((a.dtype for a in arguments if isinstance(a, View) and a.dtype != "int32"), "")
    spelled: list[Any] = [target.handle_pointer] if parameters[0] is handle else []
    for argument in arguments:
        parameter, following = parameters[len(spelled) : len(spelled) + 2]
        if isinstance(argument, (View, type(None))) and parameter in (tensor, filter_):
            spelled.append(argument and describe(library, argument, parameter is filter_))
            spelled += [argument] if following is address else []
        elif isinstance(argument, Workspace):
            spelled += [argument.size, argument] if parameter is size else [argument, argument.size]
        elif isinstance(argument, float) and parameter is address:
            spelled.append(ffi.new("double *" if dtype == "float64" else "float *", argument))
        elif isinstance(argument, enum.Enum):
            spelled.append(getattr(library.raw, argument.value))
        else:
            spelled.append(argument)
    return [ffi.NULL if argument is None else argument for argument in spelled]


def describe(library: Library, operand: View, as_filter: bool = False) -> Descriptor:
    shape, dtype, strides = operand.shape, operand.dtype, operand.strides
    if not as_filter:
        return TensorDescriptor(shape, dtype, strides=strides, library=library)
    # Where the shape fits both layouts, the strides of its axes of size 1 tell which was meant.
    meant = (n for n in ("NCHW", "NHWC") if TensorSpec(shape, dtype, layout=n).strides == strides)
    layout = next(meant, preferred_layout(operand.spec))
    return FilterDescriptor(shape, dtype, layout=layout, library=library)


def unwrap(argument: object) -> object:
    return argument._pointer if isinstance(argument, Descriptor) else argument


class LegacyCall:
    def __init__(
        self, target: Target, function: str, arguments: Sequence[object], variant: str = ""
    ) -> None:
        self.name = f"{function} ({variant})" if variant else function
        self.workspace_size = workspace_among(arguments)
        self._library = target.library
        self._function = function
        self._arguments = c_arguments(target, function, arguments)

    def bind(self, addresses: Addresses) -> Launch:
        library = self._library

        def resolved(argument: object) -> object:
            if isinstance(argument, View):
                return library.ffi.cast("void *", addresses.of(argument))
            if isinstance(argument, Workspace):
                return library.ffi.cast("void *", addresses.workspace)
            return unwrap(argument)

        call = partial(getattr(library.raw, self._function), *map(resolved, self._arguments))
        return Launch(call, partial(library.check, function=self._function), self)

    def export(self) -> str:
        return ""


class DriverCall:
    """A memset or a copy, whose last parameter is the stream."""

    workspace_size = 0

    def __init__(self, function: str, *arguments: object) -> None:
        self.name = function.removesuffix("_v2")
        self._function = function
        self._arguments = arguments

    def bind(self, addresses: Addresses) -> Launch:
        arguments = (addresses.of(a) if isinstance(a, View) else a for a in self._arguments)
        call = partial(getattr(driver.raw(), self._function), *arguments, addresses.stream)
        return Launch(call, partial(driver.check, function=self.name), None)

    def export(self) -> str:
        return ""


class GraphCall:
    def __init__(
        self,
        target: Target,
        description: Description,
        name: str,
        plan: BackendDescriptor,
        is_compiled: bool,
    ) -> None:
        self.name = name
        self.is_compiled = is_compiled
        self.workspace_size = engines.workspace_size(plan)
        self._target = target
        self._plan = plan
        values = list(description.bound_values())
        self._uids = target.library.ffi.new("int64_t[]", [value.uid for value in values])
        # A constant is read from the host, so it is bound by the address of a NumPy array.
        self._places = [
            value.place if value.constant is None else encode(value.constant, value.spec.dtype)
            for value in values
        ]

    def bind(self, addresses: Addresses) -> Launch:
        library = self._target.library
        c, ffi = library.checked, library.ffi
        pointers = [
            addresses.of(place) if isinstance(place, View) else place.ctypes.data
            for place in self._places
        ]
        # BackendDescriptor.set would do, but every call with new arrays pays for this.
        pack = BackendDescriptor("variant_pack", library=library)
        for attribute, kind, array in (
            (c.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, c.CUDNN_TYPE_INT64, self._uids),
            (
                c.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                c.CUDNN_TYPE_VOID_PTR,
                ffi.new("uintptr_t[]", pointers),
            ),
            (
                c.CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                c.CUDNN_TYPE_VOID_PTR,
                ffi.new("uintptr_t[]", [addresses.workspace]),
            ),
        ):
            c.cudnnBackendSetAttribute(pack._pointer, attribute, kind, len(array), array)
        handles = self._target.handle_pointer, self._plan._pointer, pack.finalize()._pointer
        call = partial(library.raw.cudnnBackendExecute, *handles)
        return Launch(call, partial(library.check, function="cudnnBackendExecute"), (self, pack))

    def export(self) -> str:
        if self._target.library.features.plan_json:
            with contextlib.suppress(StatusError):  # then its name must do
                return engines.to_json(self._plan)
        return ""
