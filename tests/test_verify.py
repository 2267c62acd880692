"""`verify`, trials and the release runner, as far as they go without a GPU."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._backend.fault import MEASURED
from cudnn_ffi._calling import operation as operations
from cudnn_ffi._cli import doctor, main
from cudnn_ffi._graph import plan as graphs
from cudnn_ffi._ops.attention.fused import _LIFT
from cudnn_ffi._planning import trial
from cudnn_ffi._planning.request import Request
from cudnn_ffi._planning.reserve import RESERVE
from cudnn_ffi._tensors.dtypes import decode, encode
from cudnn_ffi._verify import running, session
from cudnn_ffi._verify.case import Call, Case
from cudnn_ffi._verify.families import (
    FAMILIES,
    attention,
    convolutions,
    elementwise,
    networks,
    norms,
    sequences,
    windows,
)
from cudnn_ffi._verify.tape import Tensor, gradients
from cudnn_ffi._verify.worker import Outcome
from tools import releases


@pytest.fixture
def dry_run(monkeypatch, library_9_19):
    """Runs cases as far as their checked arguments, and gives the calls that they made."""
    monkeypatch.setattr(graphs, "_is_one_fusion", lambda flow: False)
    for module, name in ((graphs, "_NetworkPlan"), (operations, "make_plan")):
        monkeypatch.setattr(module, name, lambda request, *_: SimpleNamespace(request=request))
    monkeypatch.setattr(Request, "check_features", lambda request: None)  # 9.19 lacks some
    calls = []

    def run(call):
        calls.append(call)
        request = next(running.plans(call)).request
        specs = request.problem.inputs() | dict(request.outputs)
        assert {n: specs[n].shape for n in call.expected} == {
            n: a.shape for n, a in call.expected.items()
        }
        results = {
            n: Tensor(np.nan_to_num(a), dtype=specs[n].dtype) for n, a in call.expected.items()
        }
        return results | ({RESERVE: Tensor([], dtype="uint8")} if RESERVE in specs else {})

    def cases(family, count, seed=0):
        calls.clear()
        kinds = [kind for kind in FAMILIES[family] if kind is not attention.dropout]  # needs a GPU
        for index in range(count):
            kinds[index % len(kinds)](Case(family, seed, index, run))
        return list(calls)

    return cases


def test_the_cases_are_valid_and_cover_every_operation(dry_run):
    called = {
        call.operation for name in FAMILIES.keys() - {"dropout"} for call in dry_run(name, 24)
    }
    public = {
        each
        for name in cudnn.__all__
        if isinstance(each := getattr(cudnn, name), operations.Operation)
    }
    assert public - called == {cudnn.dropout, cudnn.dropout_backward}  # whose state needs a GPU


def test_a_case_depends_on_its_seed_alone(dry_run):
    first, again, other = ([call.specs for call in dry_run("conv", 3, seed)] for seed in (5, 5, 6))
    assert first == again != other


LSTM = cudnn.RNN("lstm", 2, 3, num_layers=2, bidirectional=True, proj_size=2)
DEFINITIONS = {
    "conv": (
        [(2, 4, 5), (6, 2, 2)],
        lambda x, w: convolutions.convolved(x, w, [2], [(1, 2)], [2], groups=2),
    ),
    "max pool": ([(1, 2, 4, 5)], lambda x: windows.pooled(x, True, (2, 3), (1, 2), (1, 1))),
    "divisive norm": (
        [(1, 1, 3, 4)] * 2,
        lambda x, m: windows.local_norm(x, m, 3, 2, alpha=1, beta=0.7, k=1),
    ),
    "norm": ([(3, 4)], lambda x: norms.normalised(x, (1,))[0]),
    "gelu and absmax": (
        [(3, 4)],
        lambda x: elementwise.reduced(elementwise.activated(x, "gelu"), "absmax", (0,)),
    ),
    "lstm": (
        [(3, 2, 2), (LSTM.weight_count,), (4, 2, 2), (4, 2, 3)],
        lambda *arrays: sequences.unrolled(LSTM, *arrays, np.array([3, 2]))[0],
    ),
    "ctc": ([(6, 3)], lambda x: sequences.negative_log_likelihood(x, [1, 1, 2])),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_the_gradient_of_a_definition_is_its_slope(name):
    (shapes, define), rng = DEFINITIONS[name], np.random.default_rng(0)
    points, steps = ([rng.standard_normal(shape) for shape in shapes] for _ in range(2))
    y = define(*(inputs := list(map(Tensor, points))))
    dy = Tensor(rng.standard_normal(y.shape))
    ahead, behind = (
        define(*(Tensor(p + h * s) for p, s in zip(points, steps, strict=True)))
        for h in (1e-6, -1e-6)
    )
    slope = sum(map(np.vdot, gradients([(y, dy)], *inputs), steps))
    assert slope == pytest.approx(np.vdot(ahead.data - behind.data, dy.data) / 2e-6, rel=1e-6)


def test_definitions_by_hand():
    x = Tensor([[[1, 2, 3, 4]]])
    y = convolutions.convolved(x, Tensor([[[10, 1]]]), [2], [(1, 0)], [1], 1)
    assert y.data.tolist() == [[[1, 23]]]
    logits = Tensor(np.tile([0, -110, 0], (3, 1)))
    assert sequences.negative_log_likelihood(logits, [1]).data == pytest.approx(110.981, abs=1e-3)


@pytest.mark.parametrize("harm", [lambda v: v * 1.1 + 0.1, lambda v: np.nan, lambda v: np.inf])
def test_one_wrong_element_among_many_is_seen(harm):
    expected = np.random.default_rng(0).standard_normal((40, 50))
    expected[0, 0], expected[3, 7] = 30, 1
    call = Call(None, {}, {}, {}, {"y": expected}, {}, {}, "float16", 1, {})
    rounded = expected.astype(np.float16).astype(np.float64)
    assert running.judge(call, "y", rounded) is None
    assert trial._count_differences(rounded, expected, 1e-2) == 0
    rounded[3, 7] = harm(rounded[3, 7])
    assert "1 of 2000 elements of y are wrong: y[3, 7]" in running.judge(call, "y", rounded)
    assert trial._count_differences(rounded, expected, 1e-2) == 1


@pytest.mark.parametrize(("reach", "passes"), [(0, True), (1, False)])
def test_a_trial_tells_fp8_rounding_from_a_wrong_causal_mask(dry_run, reach, passes):
    dtype, shape = "float8_e4m3fn", (1, 1, 2048, 128)
    request = cudnn.attention.plan(*[cudnn.TensorSpec(shape, dtype)] * 3, causal=True).request
    judge = trial.Trial(request, None)
    q, k, v = (np.resize(decode(judge._noise[name], dtype), shape[2:]) for name in "qkv")

    def rounded(values):
        return decode(encode(values, dtype), dtype)

    def attended(reach, rounding):
        scores = np.where(np.tri(len(q), k=reach), q @ k.T, -np.inf)
        weights = _LIFT * np.exp(scores - scores.max(1, keepdims=True))
        return rounded(rounding(weights) @ v / weights.sum(1, keepdims=True))

    flash, plainest = attended(reach, rounded), attended(0, np.asarray)
    wrong = trial._count_differences(flash, plainest, judge._tolerance)
    assert (wrong <= trial._OUTLIERS * flash.size) == passes


def serve_or_die(connection):
    while True:
        _, _, index = connection.recv()
        if index == 1:
            os.abort()
        connection.send(Outcome(right=1))


def test_a_dead_worker_costs_only_its_case():
    tasks = iter([("conv", 0, index) for index in range(4)])
    found = list(session.outcomes(lambda: next(tasks, None), 1, serve_or_die))
    assert [(outcome.right, outcome.is_dead) for _, outcome, _ in found] == [
        (1, False),
        (0, True),
        (1, False),
        (1, False),
    ]
    assert "status -6" in found[1][1].wrong[0]


def test_a_family_that_is_always_refused_gives_up_its_time():
    def turns(families):
        schedule, given = session.Schedule(families, 0, lambda: len(given) < 400), []
        while task := schedule.next():
            given.append(family := task[0])
            is_right = family == "conv" and task[2] % 10 == 9
            schedule.finish(family, Outcome(1) if is_right else Outcome(0, ["no flag"]), 0.01)
        return [given.count(name) for name in families]

    assert turns(["conv", "causal_conv"]) == [350, 50]
    assert turns(["causal_conv"]) == [50]


def test_slow_families_go_on_until_each_has_its_checks():
    checks = dict.fromkeys(["softmax", "attention", "causal_conv"], 0)
    schedule = session.Schedule(list(checks), 0, lambda: checks["softmax"] < 1000, 200)
    while task := schedule.next():
        family = task[0]
        outcome = Outcome(0, ["no flag"]) if family == "causal_conv" else Outcome(2)
        checks[family] += outcome.right
        schedule.finish(family, outcome, 2 if family == "attention" else 0.01)
    assert checks == {"softmax": 1000, "attention": 200, "causal_conv": 0}


def test_a_wrong_case_is_reported_with_its_command(monkeypatch, capsys, library_9_19):
    found = [(("rnn", 7, 3), Outcome(2, ["no engine"], ["y is off"]), 0.1)]
    monkeypatch.setattr(session, "outcomes", lambda *_: found)
    monkeypatch.setattr(
        "cudnn_ffi._cli.verify.describe_devices", lambda: {"devices": [{"name": "A GPU"}]}
    )
    assert main(["verify", "RNN", "--seed", "7"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:3] == ["WRONG: y is off", "  cudnn-ffi verify rnn --seed 7 --case 3"]
    assert ["rnn", "2", "1", "1"] in [line.split() for line in lines]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "NVIDIA driver"),
        (["convolution"], 2, "not one of kernels,"),
        (["--seconds=nan"], 2, "must be from"),
    ],
)
def test_no_gpu_and_bad_arguments(arguments, status, message):
    command = [sys.executable, "-m", "cudnn_ffi", "verify", *arguments]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, capture_output=True, text=True, env=hidden)
    assert (
        result.returncode == status
        and message in result.stderr
        and "Traceback" not in result.stderr
    )


def test_doctor_names_untested_releases_and_the_limits_of_the_gpu(
    monkeypatch, capsys, library_9_19
):
    turing = {"name": "T4", "compute_capability": "7.5", "memory": 2**34}
    monkeypatch.setattr(doctor, "describe_devices", lambda: {"driver": "13.0", "devices": [turing]})
    for tested in ([], ["9.19.0"]):
        monkeypatch.setattr(doctor, "_tested_releases", tested.copy)
        main(["doctor"])
        output = capsys.readouterr().out
        assert ("cudnn-ffi verify" in output) == (not tested)
        assert "limit on T4: Attention has no graph engine" in output


def test_the_runner_counts_a_crashed_or_hung_worker_as_a_dead_context(tmp_path):
    (tmp_path / "test_each.py").write_text(
        "import os, time, pytest\n"
        "def test_passes(): assert True\n"
        "def test_fails(): assert False\n"
        "def test_dies(): os._exit(1)\n"
        "def test_hangs(): time.sleep(100)\n"
        "def test_skips(): pytest.skip('why')\n"
        "def test_refused(record_property): record_property('refused', 'a flag')\n"
    )
    command = [sys.executable, "-m", "pytest", *releases.survival(1, 2), "--junitxml=report.xml"]
    assert b"in test_hangs" in subprocess.run(command, cwd=tmp_path, capture_output=True).stderr
    expected = dict.fromkeys(releases.TEST_OUTCOMES, 1) | {"dead_contexts": 2}
    assert releases.count_tests(tmp_path / "report.xml") == expected


def test_the_runner_takes_a_restriction_after_the_path():
    variables = releases.environment("/a folder@home/cudnn@7.6.5")
    assert (variables["CUDNN_FFI_LIBRARY"], variables["CUDNN_FFI_RESTRICT"]) == (
        "/a folder@home/cudnn",
        "7.6.5",
    )


def test_the_table_of_releases_is_current():
    rows = json.loads(releases.RESULTS.read_bytes())
    assert releases.table(rows) in releases.PAGE.read_text(), "python -m tools.releases record"
    assert all(row["sound"] == releases.is_sound(row) for row in rows)
    assert set(map(str, MEASURED)) <= {row["release"] for row in rows if row["sound"]}


def report_of(seed=5, printed=(), is_partial=False, **families):
    counts = {
        name: dict(zip(releases.CHECK_OUTCOMES, each, strict=True))
        for name, each in families.items()
    }
    report = {"cudnn": "cuDNN 9.5.1", "gpu": "T4", "seed": seed, "families": counts}
    return report | {"printed": printed, "is_partial": is_partial}


@pytest.mark.parametrize(
    ("report", "is_sound"),
    [
        (report_of(conv=(200, 3, 0), quantized=(0, 50, 0)), True),
        (report_of(conv=(200, 0, 1)), False),
        (report_of(conv=(7000, 0, 0), attention=(199, 0, 0)), False),
        (report_of(conv=(0, 50, 0)), False),
        (report_of(conv=(200, 0, 0), printed=["error: unsupported fusion"]), False),
    ],
)
def test_a_sound_release_is_right_and_quiet_in_every_family(report, is_sound):
    assert releases.is_sound(releases.with_checks(None, report)) == is_sound


def test_a_family_is_rerun_with_the_seed_that_found_its_fault():
    row = releases.with_checks(None, report_of(conv=(7000, 3, 0), attention=(205, 0, 2)))
    with pytest.raises(SystemExit, match="seed of a whole run"):
        releases.with_checks(row, report_of(seed=6, is_partial=True, attention=(210, 0, 0)))
    row = releases.with_checks(row, report_of(is_partial=True, attention=(210, 0, 0)))
    assert releases.table([row]).splitlines()[2] == "| 9.5.1 | 5 | 7,210 | 3 | 0 | 210 |  |"


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_draws_that_neighbours_share_are_noticed(probability):
    is_kept = np.random.default_rng(0).random((6, 64, 64)) > probability
    is_seen = np.ones_like(is_kept)
    attention.check_draws(is_kept, is_seen, probability)
    repeating = np.arange(64) // 8 * 8 + np.arange(64) % 2
    for axis, name in [(-2, "queries"), (-1, "keys")]:
        with pytest.raises(AssertionError, match=f"pairs 2 {name} apart"):
            attention.check_draws(is_kept.take(repeating, axis), is_seen, probability)


def test_a_network_whose_gradient_must_overflow_is_not_checked():
    """Two norms of a constant raise it past 65,504."""
    for index, count in [(64, 0), (65, 1)]:
        calls = []
        networks.between_layers(Case("between_layers", 64044, index, calls.append))
        assert len(calls) == count
