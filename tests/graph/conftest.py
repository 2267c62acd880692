"""Tests that take the fixture `h100` plan for a recorded H100 on the real cuDNN 9.19.

They run in a process of their own, since that loads NVIDIA's stub of the driver for good.
"""

import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import cudnn_ffi as cudnn

RECORD = Path(__file__).parents[1] / "data" / "h100-cudnn-9.19.0.json"


@pytest.fixture(scope="session")
def planning_process(library_file):
    from tools import fetch

    variables = {"CUDA_HOME": fetch.driver_stub(), "CUDNN_FFI_LIBRARY": library_file("9.19")}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        for name, value in variables.items():
            process.submit(set_variable, name, str(value)).result()
        yield process


def set_variable(name, value):
    os.environ[name] = value


@pytest.fixture(scope="session")
def h100(planning_process):
    return cudnn.DeviceRecord.load(RECORD)


def run_test(function, arguments):
    try:
        function(**arguments)
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from None


def pytest_pyfunc_call(pyfuncitem):
    if "h100" not in pyfuncitem.funcargs:
        return None
    function, available = pyfuncitem.obj, pyfuncitem.funcargs
    arguments = {name: available[name] for name in inspect.signature(function).parameters}
    available["planning_process"].submit(run_test, function, arguments).result()
    return True
