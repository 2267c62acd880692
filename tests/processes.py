"""Running tests in a process that has NVIDIA's stub of the driver, which cannot be unloaded."""

import contextlib
import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest


@contextlib.contextmanager
def process_with_stub():
    """Its default library is cuDNN 9.19."""
    from tools import fetch  # Its dependencies need not be installed on a GPU host.

    variables = {"CUDA_HOME": fetch.driver_stub(), "CUDNN_FFI_LIBRARY": fetch.library("9.19")}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _set_variables, (variables,)) as process:
        yield process


def _set_variables(variables):
    os.environ.update({name: str(value) for name, value in variables.items()})


def run_in(process, item, **makers):
    """Run a test there. `makers` give those of its arguments that must be made there."""
    names = inspect.signature(item.obj).parameters.keys() - makers.keys()
    process.submit(_run, item.obj, {name: item.funcargs[name] for name in names}, makers).result()
    return True


def _run(function, arguments, makers):
    try:
        function(**arguments, **{name: make() for name, make in makers.items()})
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from None
