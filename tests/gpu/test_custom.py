"""The user's own kernels as nodes, in every library, and gradients of gradients."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudnn_ffi as cudnn
from tests.gpu.support import (
    ROOT,
    Optional,
    assert_close,
    cupy,
    functional,
    leaf,
    random,
    run_function,
    run_python,
    torch,
)
from tests.gpu.test_arrays import upload

compiler, driver = Optional("pycuda.compiler"), Optional("pycuda.driver")
X = random((64, 32))
EXPECTED = np.cos(2 * np.sin(X).T)

# It is slow, so that work which does not wait for it reads too early.
SOURCE = """__global__ void twice(const float *x, float *y) {
    for (long long start = clock64(); clock64() - start < 2000000;);
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    y[at] = 2 * x[at];
}"""


@functools.cache
def pycuda_kernel():
    return compiler.SourceModule(SOURCE).get_function("twice")


def by_numba(inputs, outputs, stream):
    outputs[0].copy_to_device(inputs[0], stream=stream)
    cudnn.scale(outputs[0], 2, out=outputs[0], stream=stream)


def by_pycuda(inputs, outputs, stream):
    pycuda_kernel()(inputs[0], outputs[0].gpudata, grid=(32, 1), block=(64, 1, 1), stream=stream)


LAUNCHES = {
    "pycuda": by_pycuda,
    "cupy": lambda xs, ys, stream: cupy.add(xs[0] * 1, xs[0], out=ys[0]),
    "torch": lambda xs, ys, stream: ys[0].copy_(xs[0] * 2),
    "numba": by_numba,
    "ours": lambda xs, ys, stream: cudnn.scale(xs[0], 2, out=ys[0], stream=stream),
}


def around(launch, x):
    graph = cudnn.Graph()
    hidden = cudnn.sin(graph.input("x", x)).T
    return graph.plan(cudnn.cos(graph.custom(launch, [hidden], [hidden])[0]))


@pytest.mark.parametrize("library", LAUNCHES)
def test_a_launch_runs_in_calls_bound_steps_and_captures(library):
    def launch(inputs, outputs, stream):
        assert all(isinstance(each, type(x)) for each in inputs + outputs)
        calls.append(stream)
        return LAUNCHES[library](inputs, outputs, stream)

    def check(run):
        """Other values go through the arena first."""
        cudnn.fill(x, 1), run()
        cupy.cuda.runtime.deviceSynchronize()
        cudnn.cast(source, "float32", out=x)
        cupy.cuda.runtime.deviceSynchronize()
        run()
        cupy.cuda.runtime.deviceSynchronize()
        assert_close(y, EXPECTED)

    calls, x, source = [], upload(library, X), upload(library, X)
    plan, other = around(launch, x), cupy.cuda.Stream(non_blocking=True)
    assert_close(y := plan(x), EXPECTED)
    for stream in (None, other):
        check(functools.partial(plan, x, out=y, stream=stream))
        check(step := plan.bind(x, out=y, stream=stream))
    assert len(calls) == 9
    with cudnn.capture() as recording:
        plan(x, out=y)
    check(recording.replay)
    assert len(calls) == 10 and step.out is y


def test_pycuda_work_on_the_default_stream_is_in_order_but_is_not_recorded_silently():
    def forgetful(inputs, outputs, stream):
        by_pycuda(inputs, outputs, None)

    x, stream = upload("pycuda", X), driver.Stream(1)  # which is non-blocking
    plan = around(forgetful, x)
    y = plan(x, stream=stream)
    stream.synchronize()
    assert_close(y, EXPECTED)
    with pytest.raises(cudnn.CaptureError) as caught, cudnn.capture():
        plan(x)
    assert "forgetful#" in f"{caught.value} {caught.value.__cause__}"
    assert_close(plan(x), EXPECTED)


def test_a_capture_outlives_an_error_in_a_launch():
    def launch(inputs, outputs, stream):
        by_pycuda(inputs, outputs, stream)
        next(turns)

    x, turns = upload("pycuda", X), iter(())
    plan = around(launch, x)
    pycuda_kernel()
    with cudnn.capture() as recording:
        with pytest.raises(cudnn.CudnnError, match=r"launch#\d+ .*StopIteration"):
            plan(x)
        turns = iter([1])
        y = plan(x)
    recording.replay()
    assert_close(y, EXPECTED)


def test_a_launch_joins_pytorchs_own_capture():
    x, graph = upload("torch", 0 * X), torch.cuda.CUDAGraph()
    plan = around(LAUNCHES["torch"], x)
    plan(x)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        y = plan(x)
    x.copy_(torch.tensor(X))
    graph.replay()
    assert_close(y, EXPECTED)


@pytest.mark.needs("bfloat16")
def test_pytorch_gets_types_that_numpy_lacks():
    def launch(inputs, outputs, stream):
        outputs[0].copy_(inputs[0].sum())
        outputs[1].copy_(inputs[0] > 0)

    graph, x = cudnn.Graph(), torch.tensor([1.0, -2.0, 4.0], device="cuda")
    specs = [cudnn.TensorSpec((), "bfloat16"), cudnn.TensorSpec(3, "bool")]
    total, signs = graph.plan(graph.custom(launch, [graph.input("x", x)], specs))(x)
    assert (total.dtype, total.item(), signs.tolist()) == (torch.bfloat16, 3, [True, False, True])


def on_a_worker_under_autoinit():
    from pycuda import autoinit, gpuarray

    def work():
        with pytest.raises(ValueError, match=re.escape("pycuda.autoinit.context.push()")):
            plan(x)
        autoinit.context.push()
        try:
            return plan(x).get()
        finally:
            autoinit.context.pop()

    x = gpuarray.to_gpu(np.float32(X))
    plan = around(by_pycuda, x)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(work).result(), EXPECTED)


def test_a_worker_thread_is_told_to_push_the_context():
    pytest.importorskip("pycuda")
    run_function(on_a_worker_under_autoinit)


def test_the_learned_reconstruction_beats_the_classic_one():
    pytest.importorskip("pycuda")
    last_line = run_python(ROOT / "examples" / "learned_reconstruction.py").splitlines()[-1]
    classic, learned = map(float, re.findall(r"\d\.\d+", last_line))
    assert learned < 0.75 * classic


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_gradient_penalty_has_pytorchs_gradients(is_transposed):
    values = random((2, 8, 7, 6)), random((8, 8, 3, 3)) / 8, random(8)
    leaves = [*map(leaf, values)]
    theirs = functional.conv_transpose2d if is_transposed else functional.conv2d
    slopes = torch.autograd.grad(theirs(*leaves, stride=2).tanh().sum(), leaves, create_graph=True)
    expected = torch.autograd.grad(sum((each * each).mean() for each in slopes), leaves)

    graph, arrays = cudnn.Graph(), [cudnn.to_device(each, "float32") for each in values]
    inputs = [*map(graph.input, ("x", "conv.weight", "conv.bias"), arrays)]
    ours = cudnn.conv_transpose if is_transposed else cudnn.conv
    slopes = graph.gradients(cudnn.activation(ours(*inputs, stride=2), "tanh").sum(), inputs)
    plan = graph.plan(graph.gradients(sum((each * each).mean() for each in slopes), inputs))
    for found, right in zip(plan(*arrays), expected, strict=True):
        assert_close(found, right, by_rows=False)
