import contextlib
import gc
import weakref
from fractions import Fraction

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import BackendDescriptor, enums


def tensor(uid=1, library=None):
    attributes = {
        "tensor_unique_id": uid,
        "CUDNN_ATTR_TENSOR_DATA_TYPE": enums.DataType.HALF,
        enums.BackendAttributeName.TENSOR_DIMENSIONS: np.array([2, 3, 4]),
        "Tensor_Strides": [12, 4, 1],
        "tensor_byte_alignment": 16,
        "tensor_is_virtual": True,
    }
    descriptor = BackendDescriptor("tensor", library=library)
    for name, value in attributes.items():
        descriptor.set(name, value)
    return descriptor.finalize()


def test_attributes_come_back_as_they_were_set(library):
    if not library.features.graph_api:
        with pytest.raises(cudnn.FeatureUnavailableError, match="graph_api"):
            tensor(library=library)
        return
    descriptor = tensor(7, library)
    assert descriptor.get("tensor_unique_id", int) == [7]
    assert descriptor.get("tensor_dimensions", int) == [2, 3, 4]
    assert descriptor.get("tensor_data_type", enums.DataType) == [enums.DataType.HALF]
    assert descriptor.get("tensor_is_virtual", bool) == [True]


def test_fractions(library_9_19):
    resample = BackendDescriptor("resample").set("resample_mode", enums.ResampleMode.MAXPOOL)
    resample.set("resample_comp_type", enums.DataType.FLOAT).set("resample_spatial_dims", 2)
    for name, value in {
        "window_dims": 3,
        "strides": 2,
        "pre_paddings": 1,
        "post_paddings": 0,
    }.items():
        resample.set(f"resample_{name}", [Fraction(value)] * 2)
    assert resample.finalize().get("resample_strides", Fraction) == [2, 2]


def test_a_descriptor_keeps_those_it_refers_to(library_9_19):
    mode = BackendDescriptor("pointwise").set("pointwise_mode", enums.PointwiseMode.EXP)
    mode.set("pointwise_math_prec", enums.DataType.FLOAT).finalize()
    operation = BackendDescriptor("operation_pointwise")
    operation.set("operation_pointwise_pw_descriptor", mode)
    operation.set("operation_pointwise_xdesc", tensor(1)).set(
        "operation_pointwise_ydesc", tensor(2)
    )
    watched = weakref.ref(mode)
    del mode
    gc.collect()
    assert watched() is not None
    operation.finalize()


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda blank: BackendDescriptor("tensr"), ValueError, "TENSR"),
        (lambda blank: blank.set("tensor_shape", 1), ValueError, "TENSOR_SHAPE"),
        (lambda blank: blank.set("tensor_dimensions", []), ValueError, "at least one value"),
        (lambda blank: blank.set("tensor_dimensions", {}), TypeError, "holds a dict"),
        (lambda blank: blank.set("tensor_dimensions", 1.5), cudnn.BadParamError, "SetAttribute"),
        (lambda blank: blank.finalize(), cudnn.BadParamError, "Finalize"),
        (lambda blank: blank.get("tensor_strides", int), cudnn.StatusError, "GetAttribute"),
        (lambda blank: tensor().set("tensor_unique_id", 2), cudnn.StatusError, "SetAttribute"),
    ],
)
def test_misuse_raises(library_9_19, misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(BackendDescriptor("tensor"))


def test_every_attribute_type_has_a_python_type(library_9_19):
    blank = BackendDescriptor("tensor")
    kinds = [bool, int, float, str, np.int32, np.float32, Fraction, BackendDescriptor]
    kinds += [getattr(enums, name) for name in dir(enums)]
    reached = {library_9_19.raw.CUDNN_TYPE_HANDLE, library_9_19.raw.CUDNN_TYPE_VOID_PTR}
    for kind in kinds:
        with contextlib.suppress(TypeError, cudnn.FeatureUnavailableError):
            reached.add(blank._types(kind)[0])
    known = [
        each for each in enums.BackendAttributeType if hasattr(library_9_19.checked, each.value)
    ]
    assert [each for each in known if getattr(library_9_19.raw, each.value) not in reached] == []
