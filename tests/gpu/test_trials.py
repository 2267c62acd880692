"""Trials, on real engines that the tests sabotage after they have run."""

import json

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._backend import faults
from cudnn_ffi._backend.fault import Fault
from cudnn_ffi._cuda import driver
from cudnn_ffi._planning import executable, search, trial
from tests.gpu.support import afresh, assert_close, random, torch
from tests.gpu.test_arrays import W, X, Y, upload
from tests.gpu.test_capture_with_others import Torch
from tests.gpu.test_tuning import tune_afresh


def doubled():
    """A graph that is compiled at run time."""
    values, graph = random((16, 32)), cudnn.Graph()
    x = cudnn.to_device(values, "float32")
    plan = graph.plan(graph.input("x", x) * 2 + 1)
    assert_close(plan(x), values * 2 + 1)
    return plan


@pytest.fixture
def trials(monkeypatch):
    """The names of the engines that have had a trial."""
    names, objection = [], trial.Trial.objection
    monkeypatch.setattr(
        trial.Trial, "objection", lambda self, e: (names.append(e.name), objection(self, e))[1]
    )
    return names


@pytest.fixture
def sabotage(monkeypatch):
    """Makes every engine but the plainest do one kind of harm to its result y."""

    def start(harm):
        bind = executable.Executable.bind

        def harmful(self, pointers, workspace, stream):
            launches = bind(self, pointers, workspace, stream)
            y, size = pointers["y"], self.outputs["y"].nbytes
            at = {"wrong": y + size - 4, "past": y + size, "before": y - 4}.get(harm)
            if harm == "idle" and not self.is_plain:
                launches.calls = ()
            elif not self.is_plain:
                write = driver.raw().cuMemsetD32Async
                launches.calls.append((lambda: write(at, 0x42C80000, 1, stream), None, (), None))
            return launches

        monkeypatch.setattr(executable.Executable, "bind", harmful)

    return start


@pytest.mark.parametrize(
    ("harm", "reason"),
    [("idle", "differ"), ("wrong", "1 of"), ("past", "outside y"), ("before", "outside y")],
)
def test_tuning_drops_a_harmful_engine(harm, reason, sabotage, caplog):
    sabotage(harm)
    assert tune_afresh().endswith("(algorithm implicit_gemm)")
    assert caplog.records and all(reason in each.getMessage() for each in caplog.records)
    assert {(each.name, each.levelname) for each in caplog.records} == {("cudnn_ffi", "WARNING")}


def test_alternatives_leave_a_harmful_engine_out(sabotage):
    plan = cudnn.conv.plan(upload("ours", X), upload("ours", W), dilation=(1, 1))
    assert len(plan.alternatives()) > 1
    sabotage("wrong")
    assert [other.engine for other in plan.alternatives()] == [plan.next_alternative().engine]


def test_a_harmful_fusion_gives_way_to_separate_calls(sabotage):
    sabotage("wrong")
    assert not afresh(doubled).fused


def test_the_first_choice_for_a_convolution_has_no_trial(trials):
    afresh(lambda: assert_close(cudnn.conv(upload("ours", X), upload("ours", W)), Y))
    assert not trials


@pytest.mark.parametrize("work", [tune_afresh, doubled])
def test_the_verdict_is_kept(work, trials):
    afresh(work)
    assert trials or not cudnn.load().features.runtime_fusion
    trials.clear()
    afresh(work)
    assert not trials


@pytest.mark.parametrize("is_right", [True, False])
def test_an_entry_without_a_verdict_stays_if_it_passes(
    is_right, plan_cache, trials, sabotage, monkeypatch
):
    monkeypatch.setattr("cudnn_ffi._planning.tuning.fastest", lambda search: search.default())
    first = tune_afresh()
    (path,) = plan_cache.iterdir()
    entry = json.loads(path.read_text())
    del entry["verdict"]
    path.write_text(json.dumps(entry))
    if not is_right:
        sabotage("wrong")
    tune_afresh()
    assert trials[0] == first
    stored = json.loads(path.read_text())
    assert "verdict" in stored and (stored["choice"][0] == entry["choice"][0]) == is_right


@pytest.mark.parametrize("api", ["graph"])
def test_a_new_row_of_the_table_governs_the_disk_cache(api, monkeypatch):
    number = int(tune_afresh(api=api).split()[2])
    row = Fault("", "", "", rules_out=lambda offer: offer.engine == number)
    monkeypatch.setitem(faults.FAULTS, "new", row)
    assert int(tune_afresh(api=api).split()[2]) != number


def test_with_too_little_memory_the_table_decides(monkeypatch, plan_cache):
    monkeypatch.setattr(trial, "free_bytes", lambda: 1000)
    tune_afresh(workspace_limit=0)
    assert all(
        "verdict" not in entry or "implicit_gemm" in str(entry)
        for entry in (json.loads(path.read_text()) for path in plan_cache.iterdir())
    )


def test_no_trial_runs_inside_a_capture(trials):
    values = random((3, 41))
    x = cudnn.to_device(values, "float32")
    with cudnn.capture() as recording:
        y = cudnn.activation(x, "gelu")
    recording.replay()
    assert_close(y, torch.nn.functional.gelu(torch.tensor(values)))
    assert not trials


def test_no_trial_runs_inside_a_capture_of_pytorch(trials):
    x = torch.ones(5, 43, device="cuda")
    y, library = torch.empty_like(x), Torch()
    with library.capture():
        cudnn.activation(x, "gelu", out=y)
    library.replay()
    assert_close(y, np.full(x.shape, 0.84134475))
    assert not trials


def test_what_planning_releases_does_not_break_a_capture_of_pytorch(monkeypatch):
    x, library = torch.ones(7, 47, device="cuda"), Torch()
    y, garbage, default = cudnn.add(x, x), [cudnn.to_device(np.ones(9))], search.Search.default
    monkeypatch.setattr(search.Search, "default", lambda self: garbage.clear() or default(self))
    with library.capture():
        cudnn.scale(x, 3.0, out=y)
    library.replay()
    assert not garbage
    assert_close(y, np.full(x.shape, 3.0))
