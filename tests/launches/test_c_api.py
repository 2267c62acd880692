"""What `library.checked` makes of arrays, addresses, descriptors and numbers, as seen from C."""

import ctypes
import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._descriptors.c_arguments import CArguments
from tests.gpu.support import ROOT
from tests.launches.machine import in_words

SHAPE = 2, 3, 4, 5


class Allocation:
    """As PyCUDA's `gpudata`."""

    def __init__(self, address):
        self.address = address

    def __int__(self):
        return int(self.address)


def copy(gpu, dtypes=("float32", "float32"), **changed):
    """The launch of a cudnnTransformTensor. A function among `changed` gets the usual argument."""
    arrays = {n: gpu.array(TensorSpec(SHAPE, t)) for n, t in zip("xy", dtypes, strict=True)}
    x_desc, y_desc = (cudnn.TensorDescriptor(SHAPE, dtype) for dtype in dtypes)
    given = {"handle": cudnn.load().handle(), "alpha": 0.1, "x_desc": x_desc, "x": arrays["x"]}
    given |= {"beta": 0, "y_desc": y_desc, "y": arrays["y"]}
    given |= {
        n: each(given[n]) if inspect.isfunction(each) else each for n, each in changed.items()
    }
    launches = gpu.launches(cudnn.load().checked.cudnnTransformTensor, *given.values())
    return next(in_words(launches, arrays)).removeprefix("cudnnTransformTensor")


def test_the_manuals_convolution_arrives_whole(gpu):
    section = (ROOT / "docs/versions.md").read_text().partition("## The C API")[2]
    exec(re.search(r"(?s)```python\n(.*?)\nassert", section)[1], names := {})
    arrays = {name: names[name] for name in ("x", "w", "y", "space")}
    assert list(in_words(gpu.driver.launches, arrays))[-1] == (
        "cudnnConvolutionForward(2, f32[2, 3, 8, 8], x, Filter((4, 3, 3, 3), float32, NCHW), w, "
        "Convolution(float32, (0, 0), (1, 1), (1, 1), 1, cross_correlation, allow_tf32=False), "
        "convolution_fwd_algo_implicit_precomp_gemm, space, 512, 0, f32[2, 4, 6, 6], y)"
    )


@pytest.mark.parametrize("form", [int, np.uint64, ctypes.c_void_p, Allocation])
def test_an_address_serves_as_its_array_does(gpu, form):
    def number(handle):
        return form(int(cudnn.load().ffi.cast("uintptr_t", handle)))

    described = cudnn.TensorDescriptor(SHAPE, "float32")
    found = copy(gpu, x=lambda x: form(x.address), y_desc=number(described.handle))
    assert found == copy(gpu) == "(0.1, f32[2, 3, 4, 5], x, 0, f32[2, 3, 4, 5], y)"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
def test_a_scale_gets_the_type_that_cudnn_reads(gpu, dtype):
    found = copy(gpu, (dtype, dtype), alpha=np.float16(2.5), beta=np.int64(-3))
    assert re.fullmatch(r"\(2.5, .*, x, -3, .*, y\)", found)


def test_a_scale_may_still_be_a_pointer(gpu):
    cell, mixed = ctypes.c_float(7), ("float32", "float64")
    with pytest.raises(TypeError, match="leave alpha's type open"):
        copy(gpu, mixed)
    alpha, beta = ctypes.c_void_p(ctypes.addressof(cell)), cudnn.load().ffi.new("float *", 2)
    assert re.fullmatch(r"\(7, .*, x, 2, .*, y\)", copy(gpu, mixed, alpha=alpha, beta=beta))


def test_memory_serves_if_it_is_what_the_descriptor_says(gpu):
    last = cudnn.TensorDescriptor(SHAPE, "float32", layout="NHWC")
    for spec in (TensorSpec(SHAPE, "float32", layout="NHWC"), TensorSpec(480, "uint8")):
        assert "NHWC" in copy(gpu, x_desc=last, x=gpu.array(spec))


def test_bad_arguments_never_reach_cudnn(gpu):
    def array(shape=SHAPE, dtype="float32", **changed):
        made = gpu.array(TensorSpec(shape, dtype))
        made.__cuda_array_interface__ |= changed
        return made

    (closed := cudnn.TensorDescriptor(SHAPE, "float32")).close()
    host, frozen = np.zeros(SHAPE, "float32"), array()
    frozen.__cuda_array_interface__["data"] = frozen.address, True
    for changed, error, message in [
        ({"x": host}, TypeError, "x must be a GPU array, not a host array"),
        ({"x": host.ctypes.data}, ValueError, "x does not point to GPU memory"),
        ({"x": 3}, ValueError, "3 is no address"),
        ({"x": 1.0}, TypeError, "x must be a pointer, not float"),
        ({"x": array(dtype="float64")}, TypeError, "x is float64, but its descriptor says float32"),
        ({"x": array(119)}, ValueError, "x has 476 bytes, but .* spans 480"),
        ({"x": array(strides=(4, 8, 24, 96))}, ValueError, "x is .* not laid out as"),
        ({"x": array(strides=(0, 80, 20, 4))}, ValueError, "x is reversed or broadcast"),
        ({"x": cudnn.BackendDescriptor("tensor")}, TypeError, "x cannot be a BackendDescriptor"),
        ({"y": frozen}, ValueError, "y: it is read-only"),
        ({"alpha": array(1)}, TypeError, "alpha is read on the host"),
        ({"alpha": host.ctypes.data}, ValueError, "may be an address"),
        ({"beta": 1e39}, ValueError, "too large for float32"),
        ({"beta": "1"}, TypeError, "beta must be a pointer, not str"),
        ({"x_desc": closed}, ValueError, "is closed"),
        ({"y_desc": cudnn.FilterDescriptor(SHAPE, "float32")}, TypeError, "yDesc cannot be a Filt"),
        ({"extra": 0}, TypeError, r"takes \(handle, alpha, xDesc, x, beta, yDesc, y\), not 8"),
    ]:
        with pytest.raises(error, match=f"^cudnnTransformTensor.*{message}"):
            copy(gpu, **changed)
        assert not gpu.driver.launches


def test_a_buffer_is_held_to_its_own_size_whether_that_comes_before_or_after(gpu):
    def convert(name, *arguments):
        return CArguments(cudnn.load(), name, arguments).converted()

    small, large = (gpu.array(TensorSpec(size, "uint8")) for size in (8, 64))
    lengths, head = gpu.array(TensorSpec(2, "int32")), (None, None, 0)
    assert convert("cudnnRNNForward", *head, lengths, *[None] * 9, small, 64, large, 8, small, 0, 0)
    with pytest.raises(ValueError, match="workSpace has 8 bytes, but workSpaceSize is 9"):
        convert("cudnnRNNForward", *head, lengths, *[None] * 10, 64, large, 9, small, 0, 0)
    with pytest.raises(TypeError, match="devSeqLengths must be contiguous int32"):
        convert("cudnnRNNForward", *head, small, *[None] * 10, *[0] * 6)
    with pytest.raises(ValueError, match="states has 8 bytes, but stateSizeInBytes is 64"):
        convert("cudnnSetDropoutDescriptor", None, None, 0.5, small, 64, 0)


def test_each_stream_has_its_handle_while_that_is_held(gpu):
    library, streams = cudnn.load(), [gpu.driver.stream() for _ in range(3)]
    x, described = gpu.array(TensorSpec(SHAPE, "float32")), cudnn.TensorDescriptor(SHAPE, "float32")

    def stream_of(handle):
        return gpu.launches(library.checked.cudnnScaleTensor, handle, described, x, 2)[0].stream

    first, second = map(library.handle, streams[:2])
    cudnn.softmax(x, stream=streams[2])
    assert [stream_of(each) for each in (first, second, library.handle())] == [*streams[:2], 0]
    assert library.restricted("7.6.5").handle(streams[0]) is first
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(library.handle, streams[0]).result() != first
    library.checked.cudnnSetStream(second, streams[2])
    assert stream_of(second) == streams[2]
    created = len(gpu.cudnn.streams)
    for stream in [gpu.driver.stream() for _ in range(50)]:
        assert stream_of(library.handle(stream)) == stream
    assert len(gpu.cudnn.streams) == created


def test_a_lent_handle_is_neither_destroyed_nor_used_in_another_context(gpu):
    library, destroyed = cudnn.load(), []
    gpu.cudnn.faults["cudnnDestroy"] = lambda handle: destroyed.append(handle) or 0
    library.checked.cudnnDestroy(handle := library.handle())
    library.checked.cudnnDestroy(own := library.ffi.cast("cudnnHandle_t", 1 << 20))
    assert destroyed == [own]
    current_site().context, context = object(), current_site().context
    with pytest.raises(ValueError, match="handle belongs to another CUDA context"):
        library.checked.cudnnScaleTensor(handle, None, None, None)
    current_site().context = context
