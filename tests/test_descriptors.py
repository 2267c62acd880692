"""Descriptors on real cuDNN 7, 8 and 9. They need no GPU."""

import copy
import gc
import weakref

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import (
    ConvolutionDescriptor,
    FilterDescriptor,
    TensorDescriptor,
    TensorTransformDescriptor,
)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("shape", [(5,), (5, 3), (2, 3, 7), (2, 3, 9, 8), (2, 3, 4, 5, 6)])
def test_a_tensor_reads_back_as_numpy_lays_it_out(library, shape, dtype):
    tensor, host = TensorDescriptor(shape, dtype, library=library), np.empty(shape, dtype)
    assert (tensor.shape, tensor.dtype, tensor.nbytes) == (shape, dtype, host.nbytes)
    assert tensor.strides == tuple(stride // host.itemsize for stride in host.strides)


def test_layouts_and_untidy_arguments(library):
    last = TensorDescriptor([2, np.int64(3), 4, 5], np.float32, layout="nhwc", library=library)
    assert repr(last) == (
        "TensorDescriptor(shape=(2, 3, 4, 5), dtype='float32', strides=(60, 1, 15, 3))"
    )
    assert TensorDescriptor((1, 1, 2), "float32", strides=(1, 1, 1), library=library).nbytes == 8
    assert TensorDescriptor((2, 8, 3, 3), "int8x4", library=library).nbytes == 144
    w = FilterDescriptor((8, 3, 5), "FLOAT16", layout="channels_last", library=library)
    assert (w.shape, w.dtype, w.layout, w.nbytes) == ((8, 3, 5), "float16", "NHWC", 240)


@pytest.mark.parametrize(
    ("shape", "keywords", "error", "message"),
    [
        ((2, 0, 3, 3), {}, ValueError, "shape must be at least 1"),
        ((2, 3.0), {}, TypeError, "shape must be an integer"),
        ((1,) * 9, {}, ValueError, "8 axes"),
        ((2, 3), {"strides": (3, -1)}, ValueError, "negative stride"),
        ((2, 3), {"strides": (0, 1)}, ValueError, "share memory"),
        ((2, 3), {"layout": "HWCN"}, ValueError, "layout must be one of"),
        ((2, 1 << 10, 1 << 10, 1 << 10), {}, cudnn.NotSupportedError, r"2\*\*31"),
    ],
)
def test_bad_tensors(library, shape, keywords, error, message):
    with pytest.raises(error, match=message):
        TensorDescriptor(shape, "float32", library=library, **keywords)


def test_bfloat16_follows_its_flag(library):
    if library.features.bfloat16:
        assert TensorDescriptor((2, 3), "bfloat16", library=library).nbytes == 12
    else:
        with pytest.raises(cudnn.FeatureUnavailableError, match="8.3.2 and later"):
            TensorDescriptor((2, 3), "bfloat16", library=library)


@pytest.mark.parametrize("seed", range(12))
def test_output_shapes_match_a_count_of_positions(library, seed):
    rng, axes, groups = np.random.default_rng(seed), seed % 3 + 1, seed % 2 + 1
    window, stride, dilation, padding = rng.integers(1, 4, (4, axes))
    sizes = rng.integers(7, 20, axes)
    conv = ConvolutionDescriptor(
        "float32", padding=padding, stride=stride, dilation=dilation, groups=groups, library=library
    )
    assert (conv.padding, conv.stride, conv.dilation, conv.groups) == (
        *map(tuple, (padding, stride, dilation)),
        groups,
    )
    x = TensorDescriptor((2, 3 * groups, *sizes), "float32", library=library)
    w = FilterDescriptor((4, 3, *window), "float32", library=library)
    starts = map(range, -padding, sizes + padding - (window - 1) * dilation, stride)
    assert conv.output_shape(x, w) == (2, 4, *map(len, starts))


def test_tf32_is_off_unless_allowed(library):
    assert not ConvolutionDescriptor("float32", library=library).allow_tf32
    allowed = ConvolutionDescriptor("float32", allow_tf32=True, library=library)
    assert allowed.allow_tf32 == library.features.tf32


def test_fold_and_unfold(library):
    pads = {"pad_before": (0, 0, 1, 1), "pad_after": (0, 0, 2, 2)}
    fold = TensorTransformDescriptor(layout="NHWC", fold=(2, 3), library=library, **pads)
    assert (fold.layout, fold.pad_after, fold.fold, fold.unfold) == (
        "NHWC",
        (0, 0, 2, 2),
        (2, 3),
        None,
    )
    folded = fold.destination(TensorDescriptor((2, 3, 9, 9), "float32", library=library))
    assert (folded.shape, folded.strides[1]) == ((2, 18, 6, 4), 1)
    crops = {name: np.negative(values) for name, values in pads.items()}
    unfold = TensorTransformDescriptor(unfold=(2, 3), library=library, **crops)
    assert unfold.destination(folded).shape == (2, 3, 9, 9)
    with pytest.raises(ValueError, match="unfold=.* multiple of 4 channels"):
        TensorTransformDescriptor(unfold=(2, 2), library=library).destination(folded)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_eight_folded_descriptors_fit_together(library, layout):
    dx = TensorDescriptor((2, 3, 9, 9), "float32", layout=layout, library=library)
    w = FilterDescriptor((8, 3, 3, 3), "float32", layout=layout, library=library)
    conv = ConvolutionDescriptor("float32", padding=1, stride=2, library=library)
    dy = TensorDescriptor(conv.output_shape(dx, w), "float32", layout=layout, library=library)
    parts = cudnn.folded_backward_data_descriptors(w, dy, conv, dx, layout=layout)
    assert len(parts) == 8 and parts.folded_conv.stride == (1, 1)
    assert parts.grad_fold.fold == parts.grad_unfold.unfold == (2, 2)
    assert parts.diff_pad.destination(dy).shape == parts.padded_diff.shape
    folded_output = parts.folded_conv.output_shape(parts.folded_grad, parts.folded_filter)
    assert folded_output == parts.padded_diff.shape
    with pytest.raises(ValueError, match="dy must have"):
        cudnn.folded_backward_data_descriptors(w, dx, conv, dx)


def test_descriptors_of_two_releases_do_not_mix(library, library_9_19):
    x = TensorDescriptor((1, 1, 3, 3), "float32", library=library)
    w = FilterDescriptor((1, 1, 3, 3), "float32", library=library_9_19)
    conv = ConvolutionDescriptor("float32", library=library)
    if library is library_9_19:
        assert conv.output_shape(x, w) == (1, 1, 1, 1)
    else:
        with pytest.raises(ValueError, match="w was made by cuDNN 9.19"):
            conv.output_shape(x, w)


def test_a_descriptor_is_destroyed_once(library):
    with TensorDescriptor((2, 3), "float32", library=library) as tensor:
        assert tensor.shape == (2, 3)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(tensor)
    tensor.close()
    gc.collect()
    assert repr(tensor) == "<closed TensorDescriptor>"
    with pytest.raises(ValueError, match="closed"):
        _ = tensor.shape


def test_a_handle_keeps_its_descriptor_alive(library):
    descriptor = cudnn.TensorDescriptor((2, 3, 4, 5), "float32", library=library)
    handle, owner, size = descriptor.handle, weakref.ref(descriptor), library.ffi.new("size_t *")
    del descriptor
    others = [cudnn.TensorDescriptor((1, 1, 1, 1), "int8", library=library) for _ in range(8)]
    library.checked.cudnnGetTensorSizeInBytes(handle, size)
    assert size[0] == 480 and owner() not in (None, *others)
    del handle
    assert owner() is None
