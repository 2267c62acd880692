"""What the flash engines of older releases are given."""

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._planning import planner

Q = TensorSpec((2, 4, 128, 64), "float16")


@pytest.mark.parametrize(("release", "are_alike"), [("9.1.0", True), ("9.10.2", False)])
def test_y_gets_the_strides_of_dy(gpu, release, are_alike):
    y = TensorSpec(Q.shape, Q.dtype, strides=(4 * 128 * 64, 64, 4 * 64, 1))
    arrays = Q, Q, Q, Q, y, TensorSpec(Q.shape[:3], "float32")
    plan = cudnn.attention_backward.plan(*arrays, library=cudnn.load().restricted(release))
    *_, flash = planner.search_for(plan._request)._program(0).steps
    strides = {value.name: value.spec.strides for value in flash._description.values}
    assert (strides["y"] == strides["dy"]) == are_alike
