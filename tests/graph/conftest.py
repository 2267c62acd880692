"""Tests that take the fixture `h100` plan for a recorded H100 on the real cuDNN 9.19.

They run in a process of their own, since that loads NVIDIA's stub of the driver for good.
"""

from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from tests.processes import process_with_stub, run_in

RECORD = Path(__file__).parents[1] / "data" / "h100-cudnn-9.19.0.json"


@pytest.fixture(scope="session")
def planning_process():
    with process_with_stub() as process:
        yield process


@pytest.fixture(scope="session")
def h100(planning_process):
    return cudnn.DeviceRecord.load(RECORD)


def pytest_pyfunc_call(pyfuncitem):
    process = pyfuncitem.funcargs.get("planning_process")
    return process and run_in(process, pyfuncitem)
