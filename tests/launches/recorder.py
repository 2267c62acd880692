"""The real cuDNN, less the functions that need a GPU: those are written down as they arrive in C.

Descriptors are real, and so are the graph API's heuristics, for a recorded H100. No engine is
compiled. Queries that only a GPU can answer get a fixed size and a fixed ranking.
"""

import itertools
import json
import re
import threading
import weakref
from dataclasses import dataclass, field

import cudnn_ffi as cudnn
from cudnn_ffi._backend.descriptor import _ENUM_TYPES
from cudnn_ffi._descriptors.base import Descriptor
from tests.graph.conftest import RECORD
from tests.launches.driver import FIRST_ADDRESS, Address

QUERIED_SIZE = 512
_QUERY = re.compile(r"cudnn(Get|DropoutGet|Set\w*Descriptor|Restore|SetRNN|Build)")
_PLAIN = {"BOOLEAN": "_Bool", "INT32": "int", "INT64": "int64_t", "VOID_PTR": "uintptr_t"}
_PLAIN |= {"FLOAT": "float", "DOUBLE": "double"}
_SHORT_TYPES = {"data_half": "f16", "data_float": "f32", "data_double": "f64"}
_C_ENUMS = {kind: f"cudnn{name}_t" for name, kind in _ENUM_TYPES.items()}


@dataclass
class Shadow:
    """What a backend descriptor was given."""

    kind: str
    attributes: dict = field(default_factory=dict)
    holds_code: bool = False


class Recorder:
    def __init__(self, driver):
        self.driver = driver
        self.streams = {}  # by handle
        self.faults = {}  # by function: what to call in its place
        self._descriptors = weakref.WeakValueDictionary()
        self._shadows = {}
        self._properties = None
        self._making = threading.Lock()  # a graph's pieces are planned by several threads
        find, own = cudnn.Library._find, Descriptor._own

        def find_recorded(library, name):
            is_there = (
                name == "cudnnCreate" or "Causal" in name
            )  # looking them up would load cuBLAS
            real = getattr(library._functions, name) if is_there else find(library, name)
            return self._stand_in(library, name, real) if callable(real) else real

        def own_noted(descriptor, handle, destroy):
            self._descriptors[_number(descriptor.library, handle)] = descriptor
            own(descriptor, handle, destroy)

        cudnn.Library._find, Descriptor._own = find_recorded, own_noted

    def _stand_in(self, library, name, real):
        signature = library.ffi.typeof(real)
        takes_handle = any(each.cname == "struct cudnnContext *" for each in signature.args)
        special = getattr(self, name, None)
        if not (special or takes_handle or "Causal" in name) or "Folded" in name:
            return real

        def call(*arguments):
            if name in self.faults:
                return self.faults[name](*arguments)
            if special:
                return special(library, real, *arguments) or 0
            handler = self._answer if _QUERY.match(name) else self._launch
            return handler(library, name, signature.args, arguments) or 0

        return library.ffi.callback(signature, call, error=1)

    def cudnnCreate(self, library, real, cell):
        with self._making:
            self.streams[handle := len(self.streams) + 1] = 0
        cell[0] = library.ffi.cast("cudnnHandle_t", handle)

    def cudnnSetStream(self, library, real, handle, stream):
        self.streams[_number(library, handle)] = _number(library, stream)

    # The legacy API

    def _answer(self, library, name, types, arguments):
        if name.endswith("Algorithm_v7"):
            *_, count, ranking = arguments
            count[0], ranking[0].algo, ranking[1].algo = 2, 1, 0
        elif name == "cudnnRestoreDropoutDescriptor":
            self._descriptors[_number(library, arguments[0])].drawn_from = arguments[3]
        elif name in ("cudnnGetRNNWeightSpaceSize", "cudnnGetRNNParamsSize"):
            net = self._descriptors[_number(library, arguments[1])]
            size = next(each for each in arguments if "size_t" in str(each))
            size[0] = cudnn.TensorSpec(net.model.weight_count, net.dtype).nbytes
        else:
            for kind, argument in zip(types, arguments, strict=True):
                if kind.cname == "size_t *":
                    argument[0] = QUERIED_SIZE

    def _launch(self, library, name, types, arguments):
        ffi, shown = library.ffi, []
        descriptors = [
            self._descriptors.get(_number(library, each)) if kind.kind == "pointer" else None
            for kind, each in zip(types, arguments, strict=True)
        ]
        tensors = (d for d in descriptors if isinstance(d, cudnn.TensorDescriptor))
        scalar = "double *" if getattr(next(tensors, None), "dtype", "") == "float64" else "float *"
        for kind, argument, descriptor in list(zip(types, arguments, descriptors, strict=True))[1:]:
            if descriptor:
                shown.append(_described(descriptor))
                if state := getattr(descriptor, "drawn_from", None):
                    shown.append(Address(_number(library, state)))
            elif kind.kind == "enum":
                shown.append(_enumerator(library, kind, argument))
            elif kind.kind != "pointer":
                shown.append(f"{argument:.9g}")
            elif (address := _number(library, argument)) >= FIRST_ADDRESS:
                shown.append(Address(address))
            elif address and kind.cname == "void *":
                shown.append(f"{ffi.cast(scalar, argument)[0]:.7g}")
            else:
                shown.append("host" if address else "NULL")
        return self.driver.queue(name, shown, self.streams[_number(library, arguments[0])])

    # The graph API

    def cudnnBackendCreateDescriptor(self, library, real, kind, cell):
        status = real(kind, cell)
        name = _enumerator(library, "cudnnBackendDescriptorType_t", kind)
        self._shadows[_number(library, cell[0])] = Shadow(name[8:-11].removeprefix("operation_"))
        return status

    def cudnnBackendDestroyDescriptor(self, library, real, descriptor):
        if self._shadows.pop(_number(library, descriptor)).holds_code:
            self.driver.unload_module()
        return real(descriptor)

    def cudnnBackendSetAttribute(self, library, real, descriptor, attribute, kind, count, array):
        ffi, shadow = library.ffi, self._shadows[_number(library, descriptor)]
        name = _enumerator(library, "cudnnBackendAttributeName_t", attribute)[5:]
        kind_name = _enumerator(library, "cudnnBackendAttributeType_t", kind)[5:].upper()
        if kind_name == "BACKEND_DESCRIPTOR":
            values = [self._shadows[each] for each in ffi.cast("uintptr_t *", array)[0:count]]
        elif kind_name in _C_ENUMS:
            numbers = ffi.cast("int *", array)[0:count]
            values = [_enumerator(library, _C_ENUMS[kind_name], each) for each in numbers]
        elif kind_name == "FRACTION":
            pairs = ffi.cast("cudnnFraction_t *", array)[0:count]
            values = [each.numerator / each.denominator for each in pairs]
        elif kind_name in _PLAIN:
            values = list(ffi.cast(f"{_PLAIN[kind_name]} *", array)[0:count])
        else:
            values = []
        shadow.attributes[name] = values
        if name == "execution_plan_engine_config":
            shadow.holds_code = values[0].holds_code = True
        if shadow.kind in ("engineheur", "execution_plan"):
            self._name_the_device(library, real, descriptor, shadow.kind)
        return 0 if kind_name == "HANDLE" else real(descriptor, attribute, kind, count, array)

    def _name_the_device(self, library, set_attribute, descriptor, kind):
        with self._making:
            if self._properties is None:
                text = json.dumps(json.loads(RECORD.read_text())["properties"])
                self._properties = cudnn.BackendDescriptor("deviceprop", library=library)
                self._properties.set("deviceprop_json_representation", text).finalize()
        attribute = getattr(library.raw, f"CUDNN_ATTR_{kind.upper()}_DEVICEPROP")
        array = library.ffi.new("void *[]", [self._properties.handle])
        set_attribute(descriptor, attribute, library.raw.CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, array)

    def _is_unbuilt(self, library, descriptor):
        return (
            "execution_plan_engine_config" in self._shadows[_number(library, descriptor)].attributes
        )

    def cudnnBackendFinalize(self, library, real, descriptor):
        return 0 if self._is_unbuilt(library, descriptor) else real(descriptor)

    def cudnnBackendGetAttribute(self, library, real, descriptor, *arguments):
        attribute, _, _, count, array = arguments
        if self._is_unbuilt(library, descriptor):
            if attribute != library.raw.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
                return library.raw.CUDNN_STATUS_NOT_SUPPORTED
            count[0] = 1
            if array:
                library.ffi.cast("int64_t *", array)[0] = QUERIED_SIZE
            return 0
        status = real(descriptor, *arguments)
        if array and attribute == library.raw.CUDNN_ATTR_ENGINEHEUR_RESULTS:
            heuristics = self._shadows[_number(library, descriptor)]
            for each in library.ffi.cast("uintptr_t *", array)[0 : count[0]]:
                self._shadows[each].attributes = heuristics.attributes
        return status

    def cudnnBackendExecute(self, library, real, handle, plan, pack):
        plan, pack = (self._shadows[_number(library, each)].attributes for each in (plan, pack))
        pointers = pack["variant_pack_data_pointers"]
        places = dict(zip(pack["variant_pack_unique_ids"], pointers, strict=True))
        nodes = []
        for configuration in plan.get("execution_plan_engine_config", []):
            (graph,) = configuration.attributes["engineheur_operation_graph"]
            seen = set()
            nodes = [
                _node(library, n, places, seen) for n in graph.attributes["operationgraph_ops"]
            ]
        (workspace,) = pack["variant_pack_workspace"]
        shown = nodes or [Address(each) for each in pointers]
        shown.append(["workspace=", Address(workspace)])
        return self.driver.queue(
            "cudnnBackendExecute", shown, self.streams[_number(library, handle)]
        )


def _number(library, pointer):
    return int(library.ffi.cast("uintptr_t", pointer))


def _enumerator(library, kind, number):
    return library.ffi.string(library.ffi.cast(kind, number)).removeprefix("CUDNN_").lower()


def _tensor(dtype, shape, strides):
    dtype = _SHORT_TYPES.get(dtype) or dtype.removeprefix("data_").replace("float", "f")
    layout = cudnn.TensorSpec(shape, "int8", strides=strides).layout
    steps = {"NCHW": "", "NHWC": " NHWC", None: f" by {list(strides)}"}[layout]
    return f"{dtype}{list(shape)}{steps}"


def _described(descriptor):
    if isinstance(descriptor, cudnn.TensorDescriptor) and "x" not in descriptor.dtype:
        return _tensor(descriptor.dtype, descriptor.shape, descriptor.strides)
    return re.sub(r"Descriptor|'|\w+=(?!True|False)", "", repr(descriptor))


def _node(library, shadow, places, seen):
    """A tensor is spelled out where it first comes."""
    if shadow.kind == "tensor":
        given = {name.removeprefix("tensor_"): values for name, values in shadow.attributes.items()}
        (uid,), (dtype,) = given["unique_id"], given["data_type"]
        if "is_by_value" in given:
            cell = library.ffi.cast("int *" if dtype == "data_int32" else "float *", places[uid])
            return [f"{cell[0]:.7g}"]
        name = f"t{uid}" if given["is_virtual"][0] else Address(places[uid])
        is_new, _ = uid not in seen, seen.add(uid)
        starts = [
            [" from ", _node(library, n, places, seen)] for n in given.get("ragged_offset_desc", ())
        ]
        return [
            name,
            [f":{_tensor(dtype, given['dimensions'], given['strides'])}", starts] * is_new,
        ]
    stem = f"(operation_)?({shadow.kind}|convolution_bwd_(data|filter)|norm_[fb]wd)_"
    parts = []
    for name, values in shadow.attributes.items():
        if values and isinstance(values[0], Shadow):
            shown = [_node(library, each, places, seen) for each in values]
        else:
            shown = [" ".join(f"{v:.7g}" if isinstance(v, float) else str(v) for v in values)]
        parts.append([re.sub(f"^{stem}|_?desc(riptor)?$", "", name) or "desc", "=", shown])
    separators = itertools.chain([""], itertools.repeat(", "))
    return [f"{shadow.kind}(", [list(pair) for pair in zip(separators, parts, strict=False)], ")"]
