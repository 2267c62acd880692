"""The descriptors of the classic layers, on real cuDNN 7, 8 and 9."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._descriptors.arithmetic import BINARY_OPS, REDUCTIONS, SELECTIONS, UNARY_OPS
from cudnn_ffi._descriptors.pooling import Window


def test_pooling_reads_back(library):
    pooling = cudnn.PoolingDescriptor("MAX", [3, np.int64(2)], padding=(1, 0), library=library)
    assert repr(pooling) == (
        "PoolingDescriptor(mode='max', window=(3, 2), stride=(3, 2), padding=(1, 0), "
        "count_padding=True, deterministic=False)"
    )
    assert cudnn.PoolingDescriptor("max", 2, deterministic=True, library=library).deterministic
    average = cudnn.PoolingDescriptor("avg", (4,), stride=2, count_padding=False, library=library)
    assert (average.mode, average.window, average.stride) == ("avg", (4,), (2,))
    assert not average.count_padding


def test_our_pooled_shapes_are_those_of_cudnn(library):
    rng = np.random.default_rng(0)
    for axes in rng.integers(1, 4, 60):
        window, stride = rng.integers(1, 5, (2, axes))
        padding, shape = rng.integers(0, window), (2, 3, *map(int, rng.integers(4, 12, axes)))
        pooling = cudnn.PoolingDescriptor(
            "avg", window, stride=stride, padding=padding, library=library
        )
        x = cudnn.TensorDescriptor(shape, "float32", library=library)
        ours = Window.parse(axes, window, stride, padding).output_shape(shape)
        assert pooling.output_shape(x) == ours


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 1, 2, 2), "does not fit in x"), ((1, 1, 4), "x needs 4 axes")]
)
def test_pooling_explains_a_misfit(library, shape, message):
    x = cudnn.TensorDescriptor(shape, "float32", library=library)
    with pytest.raises(ValueError, match=message):
        cudnn.PoolingDescriptor("max", 3, library=library).output_shape(x)


@pytest.mark.parametrize("settings", [(1, 0.0, 0.01, 1e-5), (16, 0.5, 2.0, 3.0)])
def test_lrn_reads_back_at_its_limits(library, settings):
    window, alpha, beta, k = settings
    lrn = cudnn.LRNDescriptor(window, alpha=alpha, beta=beta, k=k, library=library)
    assert (lrn.window, lrn.alpha, lrn.beta, lrn.k) == settings


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_arithmetic_reads_back(library, dtype):
    for op in BINARY_OPS + UNARY_OPS:
        descriptor = cudnn.OpTensorDescriptor(op.upper(), np.dtype(dtype), library=library)
        assert (descriptor.op, descriptor.dtype) == (op, dtype)
    for op in REDUCTIONS:
        indices = op in SELECTIONS
        descriptor = cudnn.ReduceTensorDescriptor(op, dtype, indices=indices, library=library)
        assert (descriptor.op, descriptor.dtype, descriptor.indices) == (op, dtype, indices)


def test_spatial_transformer(library):
    with cudnn.SpatialTransformerDescriptor([2, 3, 4, 5], np.float16, library=library) as made:
        assert repr(made) == "SpatialTransformerDescriptor(shape=(2, 3, 4, 5), dtype='float16')"
    with pytest.raises(ValueError, match="closed"):
        _ = made.handle


@pytest.mark.parametrize(
    ("kind", "arguments", "keywords", "error", "message"),
    [
        ("Pooling", ("median", 2), {}, ValueError, "mode must be one of"),
        ("Pooling", ("max", (2, 2, 2, 2)), {}, ValueError, "window takes 1 to 3"),
        ("Pooling", ("max", 2), {"padding": 2}, ValueError, "padding .* less than window"),
        ("Pooling", ("max", 2), {"stride": (1, 1, 1)}, ValueError, "stride needs"),
        ("LRN", (17,), {}, ValueError, "window must be between"),
        ("LRN", (5,), {"k": 0}, ValueError, "k must be"),
        ("Dropout", (1.5,), {}, ValueError, "probability must be"),
        ("Dropout", (0.5, 7), {}, TypeError, "state must be a GPU array"),
        ("OpTensor", ("div", "float32"), {}, ValueError, "op must be one of"),
        ("OpTensor", ("add", "int32"), {}, TypeError, "dtype must be"),
        ("ReduceTensor", ("sum", "float32"), {"indices": True}, ValueError, "indices exist"),
        ("SpatialTransformer", ((1, 2, 3), "float32"), {}, ValueError, "shape must be"),
        ("SpatialTransformer", ((1, 2, 3, 4), "bfloat16"), {}, TypeError, "dtype must be"),
    ],
)
def test_bad_arguments(kind, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        getattr(cudnn, f"{kind}Descriptor")(*arguments, **keywords)
