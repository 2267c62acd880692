"""Recurrent networks, as far as real cuDNN 7, 8 and 9 go without a GPU."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import RNN, TensorSpec
from cudnn_ffi._backend.target import Target
from cudnn_ffi._descriptors import rnn as descriptors
from cudnn_ffi._ops.sequences.batches import describe_3d
from cudnn_ffi._planning.executable import Launches

MODELS = [
    RNN(
        cell,
        5 if skip else 7,
        5,
        num_layers=n,
        bidirectional=both,
        bias=bias,
        proj_size=proj,
        skip_input=skip,
    )
    for (cell, proj), n, both, bias, skip in itertools.product(
        [("relu", 0), ("tanh", 0), ("gru", 0), ("lstm", 0), ("lstm", 3)],
        [1, 3],
        *[[False, True]] * 3,
    )
]
LSTM = RNN("lstm", 6, 8, num_layers=2)


@pytest.fixture
def handle(library, monkeypatch):
    """Zeroed memory as a cuDNN handle. It serves the calls that only do arithmetic on sizes."""
    memory = library.ffi.new("char[]", 1 << 16)
    blank = SimpleNamespace(memory=memory, pointer=library.ffi.cast("cudnnHandle_t", memory))
    monkeypatch.setattr(
        descriptors, "current_site", lambda: SimpleNamespace(handle=lambda _: blank)
    )
    return blank


def places_by_cudnn(library, handle, model, w):
    """The address of each (pseudo-layer, gate's matrix) and its bias, 0 if there is none."""
    c, ffi = library.checked, library.ffi
    net = cudnn.RNNDescriptor(model, "float32", library=library)
    flat, x = (
        cudnn.FilterDescriptor((w.size, 1, 1), "float32", library=library),
        describe_3d(library, (1, model.input_size, 1), "float32"),
    )
    kind = cudnn.TensorDescriptor if library.features.rnn_v8 else cudnn.FilterDescriptor
    size, shape, start = ffi.new("size_t *"), kind._blank(library), ffi.from_buffer(w)
    if library.features.rnn_v8:
        c.cudnnGetRNNWeightSpaceSize(handle.pointer, net.handle, size)
    else:
        c.cudnnGetRNNParamsSize(handle.pointer, net.handle, x.handle, size, c.CUDNN_DATA_FLOAT)
    assert size[0] == w.nbytes

    def place(layer, index):
        found, which = ffi.new("void *[2]"), (handle.pointer, net.handle, layer)
        if library.features.rnn_v8:
            results = shape.handle, found, shape.handle, found + 1
            c.cudnnGetRNNWeightParams(*which, w.nbytes, start, index, *results)
        else:
            which += x.handle, flat.handle, start, index, shape.handle
            c.cudnnGetRNNLinLayerMatrixParams(*which, found)
            if index < 8:
                c.cudnnGetRNNLinLayerBiasParams(*which, found + 1)
        return [int(ffi.cast("uintptr_t", address)) for address in found]

    return place


def test_named_weights_lie_where_cudnn_says(library, handle):
    for model in MODELS:
        w = np.zeros(model.weight_count, np.float32)
        place = places_by_cudnn(library, handle, model, w)
        directions = ["", "_reverse"][: 1 + model.bidirectional]
        for layer, (n, suffix) in enumerate(itertools.product(range(model.num_layers), directions)):
            for index, (side, gate) in enumerate(itertools.product(("ih", "hh"), model.gates)):
                views = model.weights(w, gate)
                ours = (views.get(f"{kind}_{side}_l{n}{suffix}") for kind in ("weight", "bias"))
                assert place(layer, index) == [0 if v is None else v.ctypes.data for v in ours]
            if model.proj_size:
                assert place(layer, 8)[0] == model.weights(w)[f"weight_hr_l{n}{suffix}"].ctypes.data


def test_views_cover_the_weights_once():
    for model in MODELS:
        w = np.zeros(model.weight_count)
        for view in model.weights(w).values():
            view += 1
        assert (w == 1).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("allow_tf32", [False, True])
def test_settings_reach_cudnn(library, handle, dtype, allow_tf32):
    model = RNN("GRU", np.int64(5), 5, num_layers=3, bidirectional=1, bias=False, skip_input=True)
    net = cudnn.RNNDescriptor(model, dtype, allow_tf32=allow_tf32, library=library)
    if library.features.rnn_v8:
        settings = [cell[0] for cell in net._get("cudnnGetRNNDescriptor_v8")]
        _, cell, bias, direction, first, _, sums, math, _, hidden, _, layers, _, padded = settings
        assert padded == 1
    else:
        cells = [
            library.ffi.new(each)
            for each in library.ffi.typeof(library.raw.cudnnGetRNNDescriptor).args[2:]
        ]
        library.checked.cudnnGetRNNDescriptor(handle.pointer, net.handle, *cells)
        hidden, layers = cells[0][0], cells[1][0]
        first, direction, cell, _, sums = (
            library.ffi.string(library.ffi.cast(library.ffi.typeof(each).item, each[0]))
            for each in cells[3:]
        )
        bias, math, padded = (
            net._get(f"cudnnGetRNN{name}")[0][0]
            for name in ("BiasMode", "MatrixMathType", "PaddingMode")
        )
        assert padded == "CUDNN_RNN_PADDED_IO_ENABLED"
    assert (cell, hidden, layers, bias) == ("CUDNN_GRU", 5, 3, "CUDNN_RNN_NO_BIAS")
    assert (direction, first) == ("CUDNN_BIDIRECTIONAL", "CUDNN_SKIP_INPUT")
    assert sums == ("CUDNN_DATA_DOUBLE" if dtype == "float64" else "CUDNN_DATA_FLOAT")
    is_strict = dtype == "float32" and not allow_tf32 and library.features.tf32
    assert (math == "CUDNN_FMA_MATH") == is_strict


def test_a_descriptor_needs_no_gpu_and_has_no_dropout_by_default(library):
    net, rate = (
        cudnn.RNNDescriptor(LSTM, np.float32, library=library),
        library.ffi.new("float *", 1),
    )
    assert (net.model, net.dtype, net.algorithm) == (LSTM, "float32", "standard")
    blank = library.ffi.new("char[]", 1 << 16)
    library.checked.cudnnGetDropoutDescriptor(
        net._dropout.handle,
        library.ffi.cast("cudnnHandle_t", blank),
        *(rate, library.ffi.new("void **"), library.ffi.new("unsigned long long *")),
    )
    assert rate[0] == 0


def test_data_descriptor(library):
    data = cudnn.RNNDataDescriptor(
        [9, 12, 5],
        "float16",
        lengths=np.arange(12) % 9 + 1,
        layout="Batch_Major_Unpacked",
        library=library,
    )
    assert (data.shape, data.dtype, data.layout) == ((9, 12, 5), "float16", "batch_major_unpacked")
    assert data.lengths == (*range(1, 10), 1, 2, 3)
    assert cudnn.RNNDataDescriptor((3, 2, 1), "float64", library=library).lengths == (3, 3)


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        ((3, 2), {}, "shape must be"),
        ((3, 0, 2), {}, "shape must be at least 1"),
        ((3, 2, 2**31), {}, "shape must be"),
        ((3, 2, 2), {"lengths": [3]}, "lengths needs 2 values"),
        ((3, 2, 2), {"lengths": [3, 4]}, "lengths needs 2 values up to 3"),
        ((3, 2, 2), {"lengths": [1, 3], "layout": "seq_major_packed"}, "must not increase"),
    ],
)
def test_bad_data_descriptors(shape, keywords, message):
    with pytest.raises(ValueError, match=message):
        cudnn.RNNDataDescriptor(shape, "float32", **keywords)


def lowered(operation, library, handle, **arguments):
    """The standard algorithm's program, and its RNN calls."""
    request = operation._request_for(arguments | {"library": library}, None)
    program = request.blank_program(Target(library, handle))
    lowerings = (route.lower for route in request.routes())
    next(each for each in lowerings if "persist" not in str(getattr(each, "args", "")))(program)
    kernels = [next(step.calls([])) for step in program.steps]
    return program, [kernel for kernel in kernels if kernel.name.startswith("cudnnRNN")]


def launch(kernel, addresses, lengths):
    launches = Launches(None, 0, [kernel.bind(addresses)], None)
    launches.assign({"lengths": lengths})
    return launches.calls[0][0]()


@pytest.mark.parametrize("library", ["7.6.5"], indirect=True)
@pytest.mark.parametrize("model", [LSTM, RNN("lstm", 6, 8, proj_size=3), RNN("gru", 6, 8)], ids=str)
def test_the_calls_of_cudnn_7_fit_its_declarations(library, handle, model):
    """The real library gives the sizes. Its kernels cannot run, so a recorder takes their place."""
    x, w = TensorSpec((5, 2, 6), "float32"), TensorSpec(model.weight_count, "float32")
    common = {"x": x, "w": w, "model": model, "lengths": [3, 5]}
    _, inference = lowered(cudnn.rnn, library, handle, **common)
    forward, training = lowered(cudnn.rnn, library, handle, **common, training=True)
    y, reserve = forward.specs["y"], forward.specs["reserve"]
    backward, gradients = lowered(
        cudnn.rnn_backward, library, handle, **common, dy=y, y=y, reserve=reserve
    )
    assert reserve.size > y.nbytes
    names = sorted({*forward.specs, *backward.specs, "<scratch>"})
    addresses = {name: (n + 1) << 32 for n, name in enumerate(names)} | {"<workspace>": 0}
    states = ["hy", "cy"][: 1 + (model.cell == "lstm")]
    expected = {
        "ForwardInferenceEx": ["x", "w", "y", *states],
        "ForwardTrainingEx": ["x", "w", "y", *states, "reserve"],
        "BackwardDataEx": ["y", "dy", "w", "dx", *["dhx", "dcx"][: len(states)], "<scratch>"],
        "BackwardWeightsEx": ["x", "y", "dw", "<scratch>"],
    }
    ffi = library.ffi
    for kernel, (function, buffers) in zip(
        inference + training + gradients, expected.items(), strict=True
    ):
        seen, real = [], kernel._function
        assert real is getattr(library.raw, f"cudnnRNN{function}")
        kernel._function = ffi.callback(
            ffi.typeof(real), lambda *given, seen=seen: seen.extend(given) or 0
        )
        launch(kernel, addresses, [3, 5])
        pointers = [a for a in seen if isinstance(a, ffi.CData) and ffi.typeof(a).cname == "void *"]
        assert [names[(int(ffi.cast("uintptr_t", p)) >> 32) - 1] for p in pointers if p] == buffers


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (("elman", 3, 3), {}, ValueError, "cell must be one of"),
        (("gru", 0, 3), {}, ValueError, "input_size must be at least 1"),
        (("gru", 3, 3.0), {}, TypeError, "hidden_size must be an integer"),
        (("gru", 3, 3), {"bias": "no"}, TypeError, "bias must be True or False"),
        (("gru", 3, 3), {"proj_size": 2}, ValueError, "proj_size is for cell 'lstm'"),
        (("lstm", 3, 3), {"proj_size": 3}, ValueError, "proj_size must be below"),
        (("lstm", 4, 3), {"skip_input": True}, ValueError, "skip_input needs"),
        (("lstm", 3, 3), {"num_layers": 10**12}, ValueError, "weights or more"),
    ],
)
def test_bad_models(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        RNN(*arguments, **keywords)


def test_bad_requests_for_weights():
    with pytest.raises(ValueError, match="w must have shape"):
        LSTM.weights(np.zeros(3))
    with pytest.raises(TypeError, match="w must be an array"):
        LSTM.weights([0.0] * LSTM.weight_count)
    with pytest.raises(ValueError, match="gate must be one of 'input', 'forget'"):
        LSTM.weights(np.zeros(LSTM.weight_count), "reset")


def spec(*shape, dtype="float32"):
    return TensorSpec(shape, dtype)


GOOD = {"x": spec(5, 3, 6), "w": spec(LSTM.weight_count), "model": LSTM}
GRU = RNN("gru", 6, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": "lstm"}, TypeError, "model must be a cudnn_ffi.RNN"),
        ({"x": spec(5, 3, 6, dtype="int32")}, TypeError, "x must be float16"),
        ({"x": spec(6)}, ValueError, "x must be .steps, batch, features."),
        ({"x": spec(5, 3, 7)}, ValueError, "x must have shape .5, 3, 6."),
        ({"x": spec(70000, 1, 6)}, ValueError, "too long"),
        ({"x": spec(60000, 60000, 6)}, ValueError, "too long"),
        ({"x": np.zeros((5, 3, 6))}, TypeError, "x must be a GPU array"),
        ({"w": spec(10)}, ValueError, "w must have shape"),
        ({"w": spec(LSTM.weight_count, dtype="float16")}, TypeError, "w must be float32"),
        ({"hx": spec(1, 3, 8)}, ValueError, "hx must have shape .2, 3, 8."),
        ({"cx": spec(2, 3, 8), "batch_first": True}, ValueError, "cx must have shape .2, 5, 8."),
        ({"model": GRU, "w": spec(GRU.weight_count), "cx": spec(1, 3, 8)}, ValueError, "cx is for"),
        ({"lengths": [5, 5]}, ValueError, "lengths needs one value for each of 3"),
        ({"lengths": [5, 6, 5]}, ValueError, "lengths must be at most 5"),
        ({"lengths": [5, 0, 5]}, ValueError, "lengths must be at least 1"),
        ({"lengths": [5, 2.5, 5]}, TypeError, "lengths must be an integer"),
        ({"dropout": 1}, ValueError, "dropout must be"),
        ({"dropout": float("nan")}, ValueError, "dropout must be"),
        ({"dropout": 0.5, "training": True}, ValueError, "dropout needs dropout_state"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        cudnn.rnn.plan(**GOOD | changes)


@pytest.mark.parametrize("name", ["dy", "y", "reserve", "hx", "cx", "dhy", "dcy"])
def test_bad_input_to_the_backward_pass(name):
    saved = {"dy": spec(5, 3, 8), "y": spec(5, 3, 8), "reserve": spec(64, dtype="uint8")}
    with pytest.raises((ValueError, TypeError), match=f"^{name} must"):
        cudnn.rnn_backward.plan(**GOOD | saved | {name: spec(5, 3, 7)})
