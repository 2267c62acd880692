"""Sums by a product. cuBLAS needs a real GPU, so a compiled engine stands in for it."""

from unittest import mock

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._backend.description import Description

IMAGES = TensorSpec((4, 72, 8, 8), "float16", layout="NHWC")


def test_a_mean_of_pixels_is_a_product_with_ones(gpu):
    always = property(lambda self: True, lambda self, value: None)
    with mock.patch.object(Description, "repays_compiling", always):
        plan = cudnn.reduce.plan(IMAGES, "mean", (2, 3), api="graph")
    fill, _, product, scaling = gpu.words_of(plan)
    assert fill == f"cuMemsetD16Async(ws+1280, {np.float16(1).view('uint16')}, {4 * 64})"
    assert product.endswith("a=ws+1280:f16[4, 1, 64], b=x:f16[4, 64, 72], c=ws:f32[4, 1, 72])")
    assert scaling.endswith(f"({1 / 64}, f32[4, 72, 1, 1], ws, 0, f16[4, 72, 1, 1], y)")


def test_no_engine_is_compiled_for_it(gpu):
    assert cudnn.reduce.plan(IMAGES, "mean", (2, 3)).api == "legacy"


@pytest.mark.parametrize(
    ("x", "op", "axis"),
    [
        (IMAGES, "max", (2, 3)),
        (IMAGES, "sum", (0, 3)),
        (TensorSpec(IMAGES.shape, "float16"), "sum", (2, 3)),
        (TensorSpec(IMAGES.shape, "float32", layout="NHWC"), "sum", (2, 3)),
        (TensorSpec((1 << 16, 8), "float16"), "sum", 0),
        (TensorSpec((4096, 8), "float16", strides=(16, 1)), "sum", 0),
    ],
)
def test_other_reductions_are_no_product(gpu, x, op, axis):
    with pytest.raises(ValueError, match="has no form in api='graph'"):
        cudnn.reduce.plan(x, op, axis, api="graph")
