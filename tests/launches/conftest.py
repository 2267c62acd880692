"""Tests that take the fixture `gpu` get a `Machine`, in a process of their own."""

import pytest

from tests.launches.machine import the_machine
from tests.processes import process_with_stub, run_in


@pytest.fixture(scope="session")
def gpu():
    with process_with_stub() as process:
        yield process


def fresh_machine():
    the_machine().reset()
    return the_machine()


def pytest_pyfunc_call(pyfuncitem):
    process = pyfuncitem.funcargs.get("gpu")
    return process and run_in(process, pyfuncitem, gpu=fresh_machine)
