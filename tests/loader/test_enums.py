import hashlib
import pickle

import pytest

from cudnn_ffi import enums
from cudnn_ffi._loader import Version, catalog


@pytest.mark.parametrize(
    ("member", "c_name"),
    [
        ("DataType.FLOAT", "CUDNN_DATA_FLOAT"),
        ("Status.BAD_PARAM", "CUDNN_STATUS_BAD_PARAM"),
        ("BatchNormOps.BN_ADD_ACTIVATION", "CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION"),
        ("BackendAttributeName.TENSOR_STRIDES", "CUDNN_ATTR_TENSOR_STRIDES"),
        ("BackendHeurMode.A", "CUDNN_HEUR_MODE_A"),
        ("ConvolutionBwdDataAlgo.ALGO_0", "CUDNN_CONVOLUTION_BWD_DATA_ALGO_0"),
        ("ConvolutionFwdPreference.NO_WORKSPACE", "CUDNN_CONVOLUTION_FWD_NO_WORKSPACE"),
        ("LRNMode.CROSS_CHANNEL_DIM1", "CUDNN_LRN_CROSS_CHANNEL_DIM1"),
    ],
)
def test_naming(member, c_name):
    kind, name = member.split(".")
    found = getattr(enums, kind)[name]
    assert found.value == c_name
    assert pickle.loads(pickle.dumps(found)) is found


def test_every_enumerator_has_a_usable_name():
    for kind in dir(enums):
        members = getattr(enums, kind)
        assert [member.value for member in members] == catalog.enums()[f"cudnn{kind}_t"]
        assert all(member.name.isidentifier() for member in members)


def test_a_new_release_renames_no_member():
    # A new enumerator without its siblings' prefix would lengthen all their names.
    names = sorted(
        f"{kind}.{member.name}"
        for kind in dir(enums)
        for member in getattr(enums, kind)
        if catalog.spans(member.value)[0].first <= Version(9, 29, 0)
    )
    assert hashlib.sha256(" ".join(names).encode()).hexdigest()[:16] == "d1bf9e213fc074e3"


def test_an_unknown_enum():
    assert not hasattr(enums, "Colour")
