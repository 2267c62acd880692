import pytest

from tests.graph.conftest import h100, planning_process  # noqa: F401
from tests.graph.interpreter import interpret_graphs
from tests.launches.conftest import fresh_machine, gpu  # noqa: F401
from tests.processes import run_in


@pytest.fixture
def interpreter(monkeypatch, library_9_19):
    interpret_graphs(monkeypatch)


def pytest_pyfunc_call(pyfuncitem):
    if process := pyfuncitem.funcargs.get("gpu"):
        return run_in(process, pyfuncitem, gpu=fresh_machine)
    process = pyfuncitem.funcargs.get("planning_process")
    return process and run_in(process, pyfuncitem)
