"""A backward pass reads a mask in the order in which it was written."""

import itertools

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec

LAYOUTS = list(itertools.product(["NCHW", "NHWC"], repeat=2))


def images(layout):
    return TensorSpec((2, 8, 9, 7), "float16", layout=layout)


@pytest.mark.parametrize(("first", "second"), LAYOUTS)
def test_dropout_copies_a_gradient_into_the_order_of_its_mask(gpu, first, second):
    state = TensorSpec(cudnn.dropout_state(0).shape, "uint8")
    reserve = cudnn.dropout.plan(images(first), state).outputs["reserve"]
    backward = cudnn.dropout_backward.plan(images(second), images(second), reserve)
    (call,) = (line for line in gpu.words_of(backward) if "reserve" in line)
    assert ("dy" in call) == ("dx" in call) == (first == second)


@pytest.mark.parametrize("channels", [8, 108])
@pytest.mark.parametrize(("first", "second"), LAYOUTS)
def test_batch_norm_has_a_mask_only_for_whole_bytes_of_channels(gpu, first, second, channels):
    x, other = (TensorSpec((2, channels, 4, 4), "float32", layout=each) for each in (first, second))
    each, settings = TensorSpec(channels, "float32"), {"activation": "relu", "api": "graph"}
    reserve = cudnn.batch_norm.plan(x, each, each, training=True, **settings).outputs["reserve"]
    backward = cudnn.batch_norm_backward.plan(
        other, other, each, each, other, each, each, reserve, **settings
    )
    has_mask = first == "NHWC" and channels == 8
    assert (reserve.size > 16) == has_mask
    assert ("reserve" in str(gpu.words_of(backward))) == (has_mask and second == "NHWC")
