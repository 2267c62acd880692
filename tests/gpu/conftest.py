"""Everything in this folder needs a GPU, and runs on the cuDNN that a plain load() finds."""

from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._cuda import driver, memory
from cudnn_ffi._cuda.devices import describe_devices

PER_THREAD_STREAM = 2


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


@pytest.fixture(params=["graph", "legacy"])
def api(request):
    return request.param
