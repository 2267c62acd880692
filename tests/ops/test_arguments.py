"""Bad input to convolutions, transforms and batch norm is refused before a GPU is needed."""

import pickle

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._arguments import flag, real
from cudnn_ffi._tensors.dtypes import decode, encode


def spec(*shape, dtype="float32"):
    return TensorSpec(shape, dtype)


X, W, Y, C = spec(2, 4, 9, 9), spec(8, 4, 3, 3), spec(2, 8, 7, 7), spec(4)
T = spec(4, 8, 3, 3)

BAD = [
    ("conv", (np.zeros(X.shape), W), {}, TypeError, "x must be a GPU array, not a host array"),
    ("conv", (X, None), {}, TypeError, "w must be a GPU array"),
    ("conv", (X,), {}, TypeError, "missing .* 'w'"),
    ("conv", (X, W), {"strides": 2}, TypeError, "unexpected keyword argument 'strides'"),
    ("conv", (X, spec(8, 3, 3, 3)), {}, ValueError, "x has 4 channels, .* expects 3"),
    ("conv", (X, spec(8, 4, 3, 3, dtype="float16")), {}, TypeError, "w must be float32"),
    ("conv", (spec(2, 4, 9, 9, dtype="int32"), W), {}, TypeError, "x must be float16 or"),
    ("conv", (spec(2, 4), W), {}, ValueError, "x must have 3, 4 or 5 axes"),
    ("conv", (spec(2, 4, 2, 9), W), {}, ValueError, "w covers"),
    ("conv", (X, W, C), {}, ValueError, r"bias must have shape \(8,\), not \(4,\)"),
    ("conv", (X, W), {"residual": X}, ValueError, "residual must have shape"),
    ("conv", (X, W), {"out": X}, ValueError, "out must have shape"),
    ("conv", (X, W), {"stride": -1}, ValueError, "stride must be at least 1"),
    ("conv", (X, W), {"stride": 1.5}, TypeError, "stride must be an integer"),
    ("conv", (X, W), {"dilation": (1, 1, 1)}, ValueError, "dilation needs one value or 2"),
    ("conv", (X, W), {"padding": "full"}, ValueError, "padding must be one of"),
    ("conv", (X, W), {"padding": 1 << 40}, ValueError, "padding must be below"),
    ("conv", (X, W), {"groups": 3}, ValueError, "groups=3 must divide"),
    ("conv", (X, W), {"activation": "mish"}, ValueError, "activation must be one of"),
    ("conv", (X, W), {"api": "v8"}, ValueError, "api must be one of"),
    ("conv", (X, W), {"tune": "no"}, TypeError, "tune must be True or False"),
    ("conv", (X, W), {"workspace_limit": -1}, ValueError, "workspace_limit must be at least 0"),
    ("conv", (X, W), {"library": "9"}, TypeError, "library must be a result of"),
    ("conv_backward_data", (X, W, X.shape), {}, ValueError, "dy must have shape"),
    ("conv_backward_data", (Y, W, X.shape), {"activation": "relu"}, ValueError, "and y, the"),
    (
        "conv_backward_data",
        (spec(2, 8, 5, 5), W, X.shape),
        {"dilation": 2, "fold": True},
        ValueError,
        "fold needs",
    ),
    ("conv_backward_weights", (Y, X, (8, 4, 0, 3)), {}, ValueError, "w_shape must be at least"),
    ("conv_transpose", (X, T), {"stride": 2, "output_padding": 2}, ValueError, "output_padding"),
    ("conv_transpose", (X, T), {"padding": 6}, ValueError, "this padding gives"),
    ("conv_transpose", (X, T), {"output_padding": None}, TypeError, "output_padding must be"),
    ("conv_transpose", (X, W), {}, ValueError, "x has 4 channels"),
    ("transform", (X,), {"fold": 2}, ValueError, r"fold=\(2, 2\) does not fit .* pad by \(1, 1\)"),
    ("transform", (X,), {"unfold": 3}, ValueError, "unfold=.* multiple of 9 channels"),
    ("transform", (X,), {"pad_before": (1, 1)}, ValueError, "pad_before needs a value for each"),
    ("transform", (X,), {"pad_after": -9}, ValueError, "crop all of"),
    ("transform", (X,), {"layout": "NCHW_VECT_C", "vector": 32}, ValueError, "vector=32 must"),
    ("batch_norm", (spec(1, 4, 1, 1), C, C), {"training": True}, ValueError, "one value per"),
    ("batch_norm", (X, C, C), {}, ValueError, "running_mean and running_var"),
    ("batch_norm", (X, C, spec(5), C, C), {}, ValueError, "bias must have shape"),
    ("batch_norm", (X, spec(4, dtype="float16"), C, C, C), {}, TypeError, "scale must be float32"),
    ("batch_norm", (X, C, C, C, C), {"eps": float("nan")}, ValueError, "eps must be"),
    ("batch_norm", (X, C, C, C, C), {"momentum": 2}, ValueError, "momentum must be"),
]


@pytest.mark.parametrize(("name", "args", "keywords", "error", "message"), BAD)
def test_the_error_names_the_argument(name, args, keywords, error, message):
    operation = getattr(cudnn, name)
    for call in (operation, operation.plan):
        with pytest.raises(error, match=message):
            call(*args, **keywords)


def test_a_spec_cannot_be_run_on():
    with pytest.raises(TypeError, match="x is a spec"):
        cudnn.conv(X, W)


def test_a_plan_takes_no_stream():
    with pytest.raises(TypeError, match="stream= is for calling or binding"):
        cudnn.conv.plan(X, W, stream=0)


def test_arrays_of_no_axes_are_scalars():
    assert (real("eps", np.array(0.5)), flag("tune", np.array(True))) == (0.5, True)


def test_specs_ignore_the_strides_of_size_1_axes_and_pickle():
    odd = TensorSpec([1, 1, np.int8(2)], np.float32, strides=(1, 1, 1))
    assert odd == spec(1, 1, 2) and hash(odd) == hash(spec(1, 1, 2))
    assert pickle.loads(pickle.dumps((odd, cudnn.conv))) == (odd, cudnn.conv)
    last = TensorSpec(X.shape, "float16", layout="NHWC", alignment=2)
    assert eval(repr(last)) == last != TensorSpec(X.shape, "float16", layout="NHWC")


def test_bfloat16_rounds_to_nearest_even():
    values = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, np.inf, np.nan, 3.4e38]
    expected = [1, 1 + 2**-6, -1 - 2**-7, np.inf, np.nan, np.inf]
    np.testing.assert_array_equal(decode(encode(values, "bfloat16"), "bfloat16"), expected)
