"""What a CUDA graph recorded stays allocated for as long as the graph, whoever captured it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import DeviceArray, TensorSpec
from tests.launches.driver import GLOBAL
from tests.launches.machine import address_of
from tests.launches.test_calls import APIS, W, X, Y, arrays_and_workspace, ours, ways_to_call


def churn(gpu, stream):
    """Outgrow the stream's workspace, and collect what can be."""
    gaps = gpu.array(TensorSpec((5000, 2), "float32", strides=(8, 2)))
    cudnn.reduce(gaps, "sum", 0, stream=stream)
    gc.collect()


@APIS
@pytest.mark.parametrize("way", range(3))
@pytest.mark.parametrize("warm_up", ["none", "on another stream", "on the same stream"])
def test_another_librarys_graph_keeps_what_it_uses(gpu, api, way, warm_up):
    call, stream, (x, w, y) = ways_to_call(api)[way], gpu.driver.stream(), ours(X, W, Y)
    for _ in range(3 * (warm_up != "none")):
        call(x, w, out=y, stream=stream if "same" in warm_up else gpu.driver.stream())
    with gpu.foreign_capture(stream) as graph:
        assert not gpu.launches(call, x, w, out=y, stream=stream)
    (eager,), (recorded,) = gpu.launches(call, x, w, out=y, stream=stream), graph.launches
    assert arrays_and_workspace(recorded)[0] == arrays_and_workspace(eager)[0]
    workspace = arrays_and_workspace(recorded)[1]
    assert workspace != arrays_and_workspace(eager)[1]  # a replay may run beside the stream's work
    del x, w, y
    churn(gpu, stream)
    assert gpu.is_allocated(graph.launches)
    for destroy in graph.destructors:
        destroy()
    ours(1)
    assert workspace not in gpu.driver.allocations


def test_a_call_that_was_bound_before_the_capture(gpu):
    stream, (x, w) = gpu.driver.stream(), ours(X, W)
    bound = cudnn.conv.plan(x, w).bind(x, w, stream=stream)
    (eager,) = gpu.launches(bound)
    with gpu.foreign_capture(stream) as graph:
        bound()
    assert graph.destructors and graph.launches[0].addresses != eager.addresses
    assert gpu.launches(bound) == [eager]


def test_a_first_call_allocates_and_frees_without_breaking_the_capture(gpu):
    stream, (x, w, *garbage) = gpu.driver.stream(), ours(X, W, 8)
    with gpu.foreign_capture(stream) as graph:
        cudnn.softmax(cudnn.conv(x, w, stream=stream), stream=stream)
        garbage.clear()
    churn(gpu, stream)
    assert len(graph.launches) == 2 and gpu.is_allocated(graph.launches)


def test_an_engine_may_be_collected_during_another_librarys_capture(gpu):
    stream, (x, w) = gpu.driver.stream(), ours(X, W)
    garbage = [cudnn.conv.plan(x, w).next_alternative()]
    gc.collect()
    with gpu.foreign_capture(stream) as graph:
        garbage.clear(), gc.collect()
        cudnn.softmax(x, stream=stream)
    assert len(graph.launches) == 1 and not graph.is_broken


def test_a_call_joins_the_capture_of_any_of_its_arrays(gpu):
    stream, (x,) = gpu.driver.stream(), ours(8)
    y = gpu.array(TensorSpec(8, "float32"), stream)
    with gpu.foreign_capture(stream) as graph:
        assert not gpu.launches(cudnn.softmax, x, out=y)
        with pytest.raises(cudnn.CaptureError, match="leave out stream="):
            cudnn.softmax(x, out=y, stream=0)
    assert graph.launches[0].addresses == [address_of(x), address_of(y)]


def test_tuning_and_replays_are_refused_in_another_librarys_capture(gpu):
    stream, (x, w) = gpu.driver.stream(), ours(X, W)
    with cudnn.capture() as recording:
        cudnn.conv(x, w)
    with gpu.foreign_capture(stream):
        with pytest.raises(cudnn.CaptureError, match="once before the capture"):
            cudnn.conv(x, w, tune=True, stream=stream)
        with pytest.raises(cudnn.CaptureError, match="inside another capture"):
            recording.replay(stream)


@APIS
def test_a_recording_keeps_what_it_uses_until_it_is_closed(gpu, api):
    with cudnn.capture() as recording:
        assert not gpu.launches(lambda: cudnn.softmax(cudnn.conv(*ours(X, W), api=api)))
    churn(gpu, 0)
    launches = gpu.launches(recording.replay)
    assert len(launches) == 2 and gpu.is_allocated(launches)
    recording.close()
    assert not any(each.base in gpu.driver.allocations for each in launches[0].addresses)


def test_other_threads_go_on_using_the_default_stream(gpu):
    x = DeviceArray(8, "float32")
    with cudnn.capture(), ThreadPoolExecutor(1) as pool:
        (launch,) = pool.submit(gpu.launches, cudnn.softmax, x).result()
    assert launch.stream == 0


def test_a_capture_that_another_thread_breaks_during_a_call(gpu):
    def break_it(*arguments):
        gpu.driver.captures[stream].is_broken = True
        return cudnn.load().raw.CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH

    stream, (x,) = gpu.driver.stream(), ours(8)
    cudnn.softmax(x)
    gpu.cudnn.faults["cudnnSetStream"] = break_it
    gpu.driver.cuStreamBeginCapture_v2(stream, GLOBAL)
    with pytest.raises(cudnn.CaptureError, match="thread_local"):
        cudnn.softmax(x, stream=stream)
