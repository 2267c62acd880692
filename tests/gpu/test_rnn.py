import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import RNN, to_device
from cudnn_ffi._tensors.dtypes import decode, encode
from tests.gpu.support import FLOATS, PADDED_DROPOUT, assert_close, leaf, random, torch

CELLS = ["relu", "tanh", "lstm", "gru"]
DEEP = RNN("lstm", 6, 8, num_layers=2, bidirectional=True)
LENGTHS = [2, 5, 1, 4]


class Case:
    """Random arrays for one run, and what PyTorch makes of them on the CPU in float64."""

    def __init__(self, model, dtype="float32", steps=5, batch=4, lengths=None, states=True):
        self.model, self.dtype, self.lengths = model, dtype, lengths
        depth = model.num_layers * (1 + model.bidirectional)
        h, c = ((depth, batch, n or model.hidden_size) for n in (model.proj_size, 0))
        shapes = {"x": (steps, batch, model.input_size), "dy": (steps, batch, model.output_size)}
        if states:
            shapes |= {"hx": h, "dhy": h} | ({"cx": c, "dcy": c} if model.cell == "lstm" else {})
        self.host = {name: random(s, dtype, seed) for seed, (name, s) in enumerate(shapes.items())}
        w = random(model.weight_count) / np.sqrt(3 * model.hidden_size)
        self.host["w"] = decode(encode(w, dtype), dtype).astype(np.float64)
        self.expected = self._reference()
        for index, length in enumerate(lengths or ()):  # padding must never be read
            self.host["x"][length:, index] = self.host["dy"][length:, index] = np.nan
        self.gpu = {name: to_device(values, dtype) for name, values in self.host.items()}
        self.keywords = {"model": model, "lengths": lengths}

    def _twin(self):
        model = self.model
        settings = {n: getattr(model, n) for n in ("num_layers", "bidirectional", "bias")}
        if model.cell in ("relu", "tanh"):
            settings["nonlinearity"] = model.cell
        elif model.proj_size:
            settings["proj_size"] = model.proj_size
        kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(model.cell, torch.nn.RNN)
        twin = kind(model.input_size, model.hidden_size, **settings).double()
        state = model.weights(self.host["w"])
        for name in twin.state_dict() if model.skip_input else ():
            if name.startswith("weight_ih_l0"):
                state[name] = np.tile(np.eye(model.hidden_size), (len(model.gates), 1))
        twin.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
        return twin

    def _reference(self):
        twin, packing = self._twin(), torch.nn.utils.rnn
        leaves = {name: leaf(self.host[name]) for name in ("x", "hx", "cx") if name in self.host}
        x, *first = leaves.values()
        lengths = self.lengths or [len(x)] * x.shape[1]
        packed = packing.pack_padded_sequence(x, lengths, enforce_sorted=False)
        y, last = twin(packed, first[0] if len(first) == 1 else tuple(first) or None)
        y, _ = packing.pad_packed_sequence(y, total_length=len(x))
        last = last if isinstance(last, tuple) else [last]
        results = dict(zip(("y", "hy", "cy"), (y, *last), strict=False))
        weighted = [(r, self.host[f"d{n}"]) for n, r in results.items() if f"d{n}" in self.host]
        sum((result * torch.tensor(weight)).sum() for result, weight in weighted).backward()
        dw = np.full(self.model.weight_count, np.nan)
        for name, view in self.model.weights(dw).items():
            view[...] = getattr(twin, name).grad.numpy()
        results |= {f"d{name}": tensor.grad for name, tensor in leaves.items()}
        return {name: tensor.detach().numpy() for name, tensor in results.items()} | {"dw": dw}

    def inputs(self):
        return {name: self.gpu[name] for name in ("x", "w", "hx", "cx") if name in self.gpu}

    def forward(self, **keywords):
        return cudnn.rnn(**self.inputs(), **self.keywords, **keywords)

    def backward(self, forward, **keywords):
        saved = {"y": forward.y, "reserve": forward.reserve}
        return cudnn.rnn_backward(**self.gpu, **saved, **self.keywords, **keywords)

    def check(self, results):
        names = [name for name in results._fields if name in self.expected]
        assert len(names) >= 2
        for name in names:
            assert_close(getattr(results, name), self.expected[name], self.dtype)

    def check_all(self, **keywords):
        self.check(self.forward(**keywords))
        self.check(forward := self.forward(training=True, **keywords))
        self.check(self.backward(forward, **keywords))


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cell", CELLS)
def test_layers_in_both_directions(cell, dtype, lengths):
    Case(RNN(cell, 6, 8, num_layers=2, bidirectional=True), dtype, lengths=lengths).check_all()


@pytest.mark.parametrize("lengths", [None, [2, 4, 1, 3]])
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "num_layers": 3},
        {"skip_input": True},
        {"skip_input": True, "num_layers": 2, "bidirectional": True},
    ],
    ids=str,
)
def test_options_from_zero_states(options, cell, lengths):
    Case(RNN(cell, 7, 7, **options), lengths=lengths, states=False).check_all()


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_projection(dtype, bidirectional, lengths):
    model = RNN("lstm", 6, 9, num_layers=2, bidirectional=bidirectional, proj_size=5)
    Case(model, dtype, lengths=lengths).check_all()


@pytest.mark.parametrize(
    ("steps", "batch", "size"), [(1, 1, 1), (1, 3, 2), (4, 1, 3), (3, 70, 300)]
)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_sizes(cell, steps, batch, size):
    Case(RNN(cell, size, size, num_layers=2), steps=steps, batch=batch).check_all()


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 64), ("float16", 128), ("float16", 256)])
@pytest.mark.parametrize("cell", ["tanh", "lstm", "gru"])
def test_every_algorithm_finds_its_own_backward_pass(cell, dtype, size):
    case = Case(RNN(cell, size, size), dtype, batch=8)
    first = cudnn.rnn.plan(**case.inputs(), **case.keywords, training=True)
    plans = [first, *first.alternatives()]
    may_persist = cudnn.load().features.rnn_v8 and cell != "tanh"  # "rnn_persistent_gradient"
    assert any("persist" in plan.engine for plan in plans) == may_persist
    assert len(plans) > may_persist
    for plan in plans:
        case.check(forward := plan(**case.inputs()))
        case.check(case.backward(forward))


def test_tuning():
    Case(RNN("lstm", 32, 32), "float16", batch=8).check_all(tune=True)


def test_float32_is_not_rounded_to_tf32_unless_allowed():
    case = Case(RNN("lstm", 512, 512), batch=64)
    case.check_all()
    assert_close(case.forward(allow_tf32=True).y, case.expected["y"], "float16")


def test_float32_takes_persistent_kernels_only_if_allowed_to_be_less_exact():
    case = Case(DEEP)
    for allow_tf32 in (False, True):
        plan = cudnn.rnn.plan(**case.inputs(), model=DEEP, training=True, allow_tf32=allow_tf32)
        assert ("persist" in plan.engine) == bool(plan.alternatives())
        assert ("persist" in plan.engine) == (allow_tf32 and cudnn.load().features.rnn_v8)
    gradients = case.backward(plan(**case.inputs()), allow_tf32=True)
    assert_close(gradients.dw, case.expected["dw"], "float16")


@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_batch_first(lengths):
    case = Case(DEEP, lengths=lengths)
    for name in ("x", "dy"):
        case.gpu[name] = to_device(case.host[name].swapaxes(0, 1), "float32")
    for name in ("y", "dx"):
        case.expected[name] = case.expected[name].swapaxes(0, 1)
    case.check_all(batch_first=True)


def test_one_sequence_needs_no_batch_axis():
    case = Case(DEEP, batch=1)
    case.gpu |= {n: to_device(a[:, 0], "float32") for n, a in case.host.items() if n != "w"}
    case.expected |= {name: a[:, 0] for name, a in case.expected.items() if name != "dw"}
    case.check_all()


def test_strided_arrays():
    case = Case(DEEP, lengths=LENGTHS)
    case.gpu = {name: to_device(a, "float32", layout="NHWC") for name, a in case.host.items()}
    case.check_all()


def test_two_backward_passes_after_one_forward():
    case = Case(DEEP)
    forward = case.forward(training=True)
    before = forward.reserve.get()
    for _ in range(2):
        case.check(case.backward(forward))
    np.testing.assert_array_equal(forward.reserve.get(), before)


def test_results_overwrite_dirty_buffers_and_padding_is_zero():
    case = Case(DEEP, lengths=LENGTHS)
    y, dx, dw = (to_device(case.expected[name] * 0 + 7, "float32") for name in ("y", "dx", "dw"))
    case.check(forward := case.forward(training=True, out=y))
    case.check(gradients := case.backward(forward, out=(dx, dw)))
    assert (forward.y, gradients.dx, gradients.dw) == (y, dx, dw)
    for index, length in enumerate(LENGTHS):
        assert not y.get()[length:, index].any() and not dx.get()[length:, index].any()


def test_a_reserve_of_another_run_is_refused():
    case, longer = Case(DEEP), Case(DEEP, steps=50)
    forward = case.forward(training=True)._replace(reserve=longer.forward(training=True).reserve)
    with pytest.raises(ValueError, match="reserve is not from"):
        case.backward(forward)


@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_plans_bound_and_captured(lengths):
    case = Case(DEEP, lengths=lengths, states=False)
    x, w, dy = (case.gpu[name] for name in ("x", "w", "dy"))
    plan = cudnn.rnn.plan(x, w, **case.keywords, training=True)
    forward = plan.bind(x, w)
    backward = plan.backward().bind(dy, x, w, forward.out.y, forward.out.reserve)
    with cudnn.capture() as recording:
        forward()
        backward()
    for _ in range(2):
        recording.replay()
        case.check(forward.out)
        case.check(backward.out)


def test_pytorch_weights_on_a_pytorch_stream():
    twin = torch.nn.GRU(6, 8, num_layers=2, bidirectional=True).double()
    model, x = RNN("gru", 6, 8, num_layers=2, bidirectional=True), torch.tensor(random((5, 4, 6)))
    w = torch.empty(model.weight_count, dtype=torch.float64, device="cuda")
    for name, view in model.weights(w).items():
        view.copy_(twin.state_dict()[name])
    on_gpu, stream = x.cuda(), torch.cuda.Stream()
    y, hy = cudnn.rnn(on_gpu, w, model=model, stream=stream)
    for actual, expected in zip((y, hy), twin(x), strict=True):
        assert_close(actual, expected, "float64")


@pytest.mark.parametrize(
    ("cell", "gate", "push", "state"),
    [("lstm", "forget", 50, "cy"), ("lstm", "output", -50, "hy"), ("gru", "update", 50, "hy")],
)
def test_gates_do_what_their_names_say(cell, gate, push, state):
    model, ones = RNN(cell, 3, 3), np.ones((1, 2, 3))
    w = np.zeros(model.weight_count)
    model.weights(w, gate)["bias_ih_l0"][...] = push
    states = [to_device(ones)] * (2 if cell == "lstm" else 1)
    results = cudnn.rnn(to_device(random((4, 2, 3))), to_device(w), *states, model=model)
    assert_close(getattr(results, state), ones * (push > 0), "float64")


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_input_passes_the_states_on(steps, batch):
    x, w = to_device(np.zeros((steps, batch, 6))), to_device(random(DEEP.weight_count))
    h = to_device(random((4, batch, 8)))
    y, hy, cy, reserve = cudnn.rnn(x, w, h, model=DEEP, training=True)
    dx, dw, dhx, dcx = cudnn.rnn_backward(y, x, w, y, reserve, h, dcy=h, model=DEEP)
    assert (y.shape, dx.shape) == ((steps, batch, 16), x.shape)
    assert not any(array.get().any() for array in (cy, dw, dhx))
    for array in (hy, dcx):
        np.testing.assert_array_equal(array.get(), h.get())


class TestDropout:
    """Two ReLU layers that pass their input on, so that y shows the mask between them."""

    model = RNN("relu", 64, 64, num_layers=2, bias=False)

    def run(self, state, dropout=0.5, training=True, **keywords):
        w = np.zeros(self.model.weight_count)
        for layer in range(2):
            self.model.weights(w)[f"weight_ih_l{layer}"][...] = np.eye(64)
        self.x, self.w = to_device(np.ones((10, 16, 64)), "float32"), to_device(w, "float32")
        keywords |= {
            "model": self.model,
            "dropout": dropout,
            "dropout_state": state,
            "training": training,
        }
        return cudnn.rnn(self.x, self.w, **keywords)

    @pytest.mark.parametrize("lengths", [None, pytest.param([9] + [10] * 15, marks=PADDED_DROPOUT)])
    def test_rate_scale_and_gradient(self, lengths):
        state, dropout = cudnn.dropout_state(1), 0.25
        y, _, reserve = self.run(state, dropout, lengths=lengths)
        kept = y.get() != 0
        assert abs(kept.mean() - 0.75) < 0.02  # over four standard deviations
        assert_close(y, kept / 0.75)
        self.run(state, dropout)  # a later mask must not matter
        x = self.x
        gradients = cudnn.rnn_backward(
            x, x, self.w, y, reserve, model=self.model, dropout=dropout, lengths=lengths
        )
        assert_close(gradients.dx, kept / 0.75)
        dw = self.model.weights(gradients.dw.get())
        for layer in range(2):
            assert_close(np.diag(dw[f"weight_ih_l{layer}"]), kept.sum((0, 1)) / 0.75)

    def test_seeded_twice_alike(self):
        one, twin, other = (cudnn.dropout_state(seed) for seed in (3, 3, 4))
        first, second = (self.run(one).y.get() for _ in range(2))
        np.testing.assert_array_equal(self.run(twin, tune=True).y.get(), first)
        np.testing.assert_array_equal(self.run(twin).y.get(), second)
        assert (first != second).any() and (first != self.run(other).y.get()).any()

    def test_inference_drops_nothing(self):
        assert_close(self.run(cudnn.dropout_state(0), training=False).y, np.ones((10, 16, 64)))

    def test_each_replay_draws_a_new_mask(self):
        state = cudnn.dropout_state(5)
        expected = [self.run(state).y.get() for _ in range(2)]
        state = cudnn.dropout_state(5)
        keywords = {"model": self.model, "dropout": 0.5, "training": True}
        with cudnn.capture() as recording:
            y = cudnn.rnn(self.x, self.w, dropout_state=state, **keywords).y
        for mask in expected:
            recording.replay()
            np.testing.assert_array_equal(y.get(), mask)

    def test_another_array_is_no_state(self):
        with pytest.raises(ValueError, match="state must come from dropout_state"):
            self.run(to_device(np.zeros(100, np.uint8)))


@pytest.mark.parametrize("cell", CELLS)
def test_one_plan_serves_every_set_of_lengths(cell):
    model = RNN(cell, 40, 72, num_layers=2, bidirectional=True)
    cases = [
        Case(model, steps=33, lengths=n) for n in ([1] * 4, [33, 32, 33, 33], [7, 33, 1, 20], None)
    ]
    plan = cudnn.rnn.plan(**cases[0].inputs(), **cases[0].keywords, training=True)
    backward = None
    for case in cases:
        case.check(forward := plan(**case.inputs(), lengths=case.lengths))
        arrays = case.gpu | {"y": forward.y, "reserve": forward.reserve}
        backward = backward or cudnn.rnn_backward.plan(**arrays, **case.keywords)
        case.check(backward(**arrays, lengths=case.lengths))
