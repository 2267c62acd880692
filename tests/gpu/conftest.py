"""Everything in this folder needs a GPU, and runs on the cuDNN that a plain load() finds."""

import gc
import importlib.util
import os
import sys
from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._cuda import driver, memory
from cudnn_ffi._cuda.devices import describe_devices
from tests.gpu.support import cupy, has_fault, torch

PER_THREAD_STREAM = 2
STICKY_ERRORS = range(700, 720)
SLOW = "test_lifetimes", "test_coexistence", "test_docs", "test_classic_training", "test_resnet"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    try:
        describe_devices()
        marks = [pytest.mark.gpu]
    except cudnn.NoDeviceError as error:
        marks = [pytest.mark.gpu, pytest.mark.skip(reason=f"needs a GPU, but {error}")]
    for item in items:
        if Path(__file__).parent in item.path.parents:
            for mark in marks:
                item.add_marker(mark)
    items.sort(key=lambda item: item.path.stem not in SLOW)  # or one worker would finish last


def expected_refusals(item):
    """The flags that the test needs and the library lacks, and the listed limits that it meets."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    words = {value for value in given.values() if isinstance(value, str)}
    needed = ["bfloat16"] * ("bfloat16" in words)
    needed += ["graph_api"] * (given.get("api") == "graph")
    needed += [name for mark in item.iter_markers("needs") for name in mark.args]
    marks = item.iter_markers("limited_by")
    limits = [
        n for mark in marks for n in mark.args if not any(map(has_fault, mark.kwargs.values()))
    ]
    lacking = [f"Feature {name} " for name in needed if name not in cudnn.load().features]
    return lacking + [f"the fault {name}" for name in limits if has_fault(name)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test of what the library cannot do passes only by a refusal that names the reason."""
    if not (reasons := expected_refusals(item)):
        return (yield)
    with pytest.raises(
        (cudnn.FeatureUnavailableError, cudnn.NotSupportedError, AssertionError)
    ) as caught:
        yield
    if not any(reason in str(caught.value) for reason in reasons):  # also from a subprocess
        raise caught.value
    item.user_properties.append(("refused", reasons[0]))


@pytest.fixture(scope="session", autouse=True)
def compiler_for_cupy():
    """CuPy takes any NVRTC in the process, and cuDNN's may be for another CUDA than its headers."""
    if importlib.util.find_spec("cupy"):
        cupy.cuda.nvrtc.getVersion()


@pytest.fixture(autouse=True)
def living_context(request):
    """A kernel that faults would cost all later tests, so the worker is replaced."""
    yield
    if not hasattr(request.config, "workerinput"):
        return
    if (status := driver.raw().cuCtxSynchronize()) in STICKY_ERRORS:
        request.config.pluginmanager.getplugin("capturemanager").suspend()
        print(f"{request.node.nodeid} ended with CUDA error {status}", file=sys.stderr, flush=True)
        os._exit(1)


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Fill new results and workspaces with NaN, so that what cuDNN leaves unwritten shows."""
    allocate = memory._allocate

    def allocate_poisoned(size):
        pointer = allocate(size)
        driver.call("cuMemsetD8Async", pointer, 0xFF, size, PER_THREAD_STREAM)
        driver.call("cuStreamSynchronize", PER_THREAD_STREAM)
        return pointer

    monkeypatch.setattr(memory, "_allocate", allocate_poisoned)


@pytest.fixture(autouse=True)
def plan_cache(monkeypatch, tmp_path):
    """An empty plan cache for each test, away from the user's."""
    monkeypatch.setenv("CUDNN_FFI_CACHE_DIR", str(tmp_path / "plan cache"))
    return tmp_path / "plan cache"


@pytest.fixture
def large_arrays():
    """Gives their memory back, which PyTorch would keep from the other workers."""
    yield
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture(params=["graph", "legacy"])
def api(request):
    return request.param
