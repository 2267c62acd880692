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


@pytest.mark.parametrize(("release", "is_flash"), [("9.1.0", False), ("9.10.2", True)])
@pytest.mark.parametrize(("name", "dtype"), [("mask", "bool"), ("bias", Q.dtype)])
def test_what_can_empty_a_row_is_kept_from_early_flash_engines(gpu, name, dtype, release, is_flash):
    given = {name: TensorSpec((128, 128), dtype)}
    plan = cudnn.attention.plan(Q, Q, Q, **given, library=cudnn.load().restricted(release))
    assert ("separate calls" not in plan.engine) == is_flash
