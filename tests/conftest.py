"""Real builds of cuDNN for the tests, fetched on first use. A run of GPU tests alone fetches none.

Two minors of one major cannot share a process, so in-process tests use 7.6.5, 8.9.7 and 9.19.
Any other build runs in a subprocess.
"""

import functools
import os

import pytest

import cudnn_ffi


@functools.cache
def _fetched(name):
    from tools import fetch  # Its dependencies need not be installed on a GPU host.

    return fetch.library(name)


def _loaded(name):
    named = os.environ.get("CUDNN_FFI_LIBRARY")
    if named and named != str(_fetched(name)):
        version = str(cudnn_ffi.load().version)
        if version.startswith(name):
            return cudnn_ffi.load()
        if version[0] == name[0]:
            pytest.skip(f"CUDNN_FFI_LIBRARY names cuDNN {version}, which {name} cannot run beside")
    return cudnn_ffi.load(_fetched(name))


@pytest.fixture(scope="session", autouse=True)
def _default_library(request):
    """Make a plain load() give 9.19."""
    gpu_only = all(item.get_closest_marker("gpu") for item in request.session.items)
    if not gpu_only and not os.environ.get("CUDNN_FFI_LIBRARY"):
        os.environ["CUDNN_FFI_LIBRARY"] = str(_fetched("9.19"))


@pytest.fixture(scope="session")
def library_file():
    """A function from a name in tools.fetch.BUILDS to that build's main file."""
    return _fetched


@pytest.fixture(scope="session", params=["7.6.5", "8.9.7", "9.19"])
def library(request):
    """Each major release in turn."""
    return _loaded(request.param)


@pytest.fixture(scope="session")
def library_9_19():
    """cuDNN 9.19 with cuBLAS and NVRTC, which can plan for an H100 with no GPU."""
    return _loaded("9.19")
