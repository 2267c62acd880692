"""The table of faults, and what it does to real plans for a recorded GPU."""

import ast
import dataclasses
import json
import re
from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._backend import surface
from cudnn_ffi._backend.description import Description
from cudnn_ffi._backend.fault import Offer
from cudnn_ffi._backend.faults import FAULTS
from cudnn_ffi._backend.target import Target
from cudnn_ffi._loader.version import parse
from cudnn_ffi._planning import planner
from cudnn_ffi._planning.executable import Choice
from cudnn_ffi._planning.steps import Saved
from cudnn_ffi._tensors.view import View
from tests.graph.cases import Case, half, image, single
from tools import fault_table

PACKAGE = Path(cudnn.__file__).parent
X, W = image(2, 16, 8, 12), image(8, 16, 3, 3)


def graph_of(plan):
    """The one graph among the steps of the plan's route."""
    steps = planner.search_for(plan._request)._program(plan._executable.route).steps
    (step,) = (step for step in steps if step.fingerprint)
    return step._description


def engine_numbers(plan):
    names = (each.engine for each in (plan, *plan.alternatives()))
    return {int(found[1]) for name in names if (found := re.search(r"engine (\d+)", name))}


def why_not_fused(plan):
    search = planner.search_for(plan._request)
    fused = (index for index, route in enumerate(search.routes) if route.name.startswith("fused"))
    assert not any(any(search.along(index)) for index in fused)
    return "\n".join(search._reasons)


def on_engines(record):
    """The keywords with which a product goes to cuDNN's engines unasked."""
    return {"device": record, "library": cudnn.load().restricted("cublas")}


def edited(record, **properties):
    return cudnn.DeviceRecord(
        record.cudnn_version, json.dumps(json.loads(record._properties) | properties)
    )


def test_every_row_is_acted_on():
    """One that no code asks for is marked so, and a comment names it where its remedy is."""
    files = [path.read_text() for path in PACKAGE.rglob("*.py") if path.parent.name != "faults"]
    source, nodes = "".join(files), (node for text in files for node in ast.walk(ast.parse(text)))
    strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
    unasked = [name for name, row in FAULTS.items() if not row.rules_out and name not in strings]
    assert unasked == [name for name, row in FAULTS.items() if not row.is_asked]
    idle = [name for name in unasked if f'"{name}"' not in source]
    assert [name for name in idle if FAULTS[name].remedy != "None" and not FAULTS[name].gpus] == []
    asked = re.findall(r'(?:has_fault|avoid|suspect)\(\s*"(\w+)"', source)
    assert len(asked) > 20 and set(asked) <= set(FAULTS)


def test_the_page_is_current():
    assert fault_table.PAGE.read_text() == fault_table.page(), "python -m tools.fault_table"


def test_rows_go_by_release_and_gpu(h100):
    library, volta = cudnn.load(), edited(h100, deviceVer=700)
    assert Target(library, record=volta).has_fault("dropped_gpu")
    now, then = (Target(each, record=h100) for each in (library, library.restricted("8.7")))
    assert not now.has_fault("dropped_gpu") and not now.has_fault("uneven_forward")
    assert then.has_fault("uneven_forward") and then.has_fault("filter_engine_70")
    assert not then.has_fault("rnn_dropout_unscaled")  # which would scale a right result again
    with pytest.raises(cudnn.NotSupportedError, match="dropped_gpu"):
        cudnn.conv.plan(X, W, device=volta)


@pytest.mark.parametrize(
    ("fault", "having", "lacking"),
    [
        ("filter_engine_70", "9.14.1 9.17.1 9.19.0 9.23.2 9.28.1", "9.13.1 9.14.0 9.29.0 9.30.0"),
        ("one_pass_variance", "9.19.1 9.19.2 9.29.0 9.30.0 10.0.0", "9.18.1 9.19.0"),
        ("batch_norm_graph", "7.6.5 8.7.0 8.9.6", "8.9.7 9.0.0"),
        ("forward_engine_5", "9.23.0 9.23.1 9.23.2 9.24.0", "9.21.1 9.22.0 9.24.1 9.25.1"),
        ("dropped_gpu", "9.11.0", "9.10.2 9.10.3"),
        ("rnn_dropout_unscaled", "8.6.0 8.9.0", "8.5.0 8.9.1 8.9.6"),
    ],
)
def test_a_release_that_was_not_run_has_the_faults_of_its_neighbours(fault, having, lacking):
    releases = [*having.split(), *lacking.split()]
    assert [each for each in releases if FAULTS[fault].is_in(parse(each))] == having.split()


def test_a_remedy_that_offsets_a_fault_does_not_spread():
    assert all(row.is_exact for row in FAULTS.values() if row.is_offset)


@pytest.mark.parametrize(("channels", "groups"), [(16, 16), (16, 2), (1, 1)])
def test_engine_5_is_kept_from_depthwise_layers(h100, channels, groups):
    x, w = image(2, channels, 8, 8), image(16, channels // groups, 3, 3)
    graph = graph_of(cudnn.conv.plan(x, w, groups=groups, device=h100).alternatives()[0])
    offers = (Offer(graph, engine, {}, frozenset()) for engine in (5, 0))
    assert [*map(FAULTS["depthwise_engine_5"].rules_out, offers)] == [groups == 16, False]


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "int8"])
def test_cublas_gets_no_scale_of_fp8_from_the_host(h100, dtype, on_host):
    factor, on_gpu = TensorSpec((64, 64), dtype), single()
    scales = {"a_scale": on_gpu, "b_scale": 0.5 if on_host else on_gpu}
    graph = graph_of(cudnn.matmul.plan(factor, factor, **scales, device=h100))
    precompiled, compiled = (
        FAULTS["fp8_host_scale"].rules_out(Offer(graph, 0, {}, frozenset(notes)))
        for notes in ([], ["RUNTIME_COMPILATION"])
    )
    assert precompiled == (on_host and dtype != "int8") and not compiled


@pytest.mark.parametrize(("channels", "is_fused"), [(12, False), (16, True)])
def test_the_mask_of_batch_norm_is_kept_to_whole_bytes(h100, channels, is_fused):
    x, vector = TensorSpec((2, channels, 8, 8), "float32", layout="NHWC"), single(channels)
    keywords = {"training": True, "activation": "relu", "api": "graph", "device": h100}
    forward = cudnn.batch_norm.plan(x, *[vector] * 4, **keywords)
    assert forward.fused == forward.backward().fused == is_fused


@pytest.mark.parametrize("shape", [(2, 8, 1, 1), (1, 1, 1, 12), (1, 8, 8, 12)], ids=str)
def test_an_undocumented_broadcast_is_made_first(h100, shape):
    plan = Case([X, W, image(*shape)], lambda g, x, w, t: t + g.conv(x, w, padding=1)).plan(
        device=h100
    )
    assert "move" in plan.engine and plan.fused
    addition = graph_of(plan).nodes[-1].attributes
    assert addition["xdesc"].spec.shape == addition["bdesc"].spec.shape == (2, 8, 8, 12)


@pytest.mark.parametrize("shape", [(3, 72, 1, 1), (5, 1, 5, 5), (5, 8, 5, 5)], ids=str)
def test_no_fusion_is_compiled_for_what_cudnn_takes_for_channels_first(h100, shape):
    x, w, bias = image(*shape), image(24, *shape[1:]), half(24)
    graph = graph_of(cudnn.conv.plan(x, w, bias, activation="tanh", device=h100))
    assert bool(surface.objection(graph, narrow=False)) == (x.layout == "NCHW")


def test_a_graph_of_one_pixel_has_the_strides_of_channels_last(h100):
    case = Case([image(3, 72, 1, 1), image(24, 72, 1, 1)], lambda g, x, w: g.conv(x, w) * 0.5)
    specs = [value.spec for value in graph_of(case.plan(device=h100)).values if value.place]
    assert [spec.strides for spec in specs] == [(n, 1, n, n) for n in (72, 72, 24)]


def product(a, b, dtype):
    graph = Description()
    sums = graph.matmul(graph.tensor(View(a, "a")), graph.tensor(View(b, "b")))
    graph.store(sums, View(TensorSpec(sums.spec.shape, dtype), "y"))
    return graph


@pytest.mark.parametrize(
    ("terms", "strides", "is_wrong"), [(2, (1, 4), True), (2, (16, 1), False), (8, (1, 16), False)]
)
def test_no_engine_is_compiled_for_short_runs_with_gaps(terms, strides, is_wrong):
    b = TensorSpec((1, terms, 8), "float16", strides=(256, *strides))
    offer = Offer(product(half(1, 80, terms), b, b.dtype), 1, {}, {"RUNTIME_COMPILATION"})
    assert FAULTS["factor_gaps"].rules_out(offer) == is_wrong


@pytest.mark.parametrize(("rows", "columns"), [(1, 8), (8, 1), (8, 8)])
def test_engine_8_is_kept_from_a_formula_after_a_vector(h100, rows, columns):
    case = Case([half(rows, 16), half(16, columns)], lambda g, a, b: g.pointwise("elu", a @ b))
    graph, rules_out = graph_of(case.plan(**on_engines(h100))), FAULTS["vector_epilogue"].rules_out
    assert rules_out(Offer(graph, 8, {}, frozenset())) == (1 in (rows, columns))
    assert not rules_out(Offer(graph, 7, {}, frozenset()))


def test_only_engine_0_is_kept_from_a_product_into_int32():
    graph = product(*[TensorSpec((1, 16, 16), "int8")] * 2, "int32")
    offers = (Offer(graph, engine, {}, frozenset()) for engine in (0, 4, 7))
    assert [*map(FAULTS["integer_product"].rules_out, offers)] == [True, False, False]


@pytest.mark.parametrize("activation", [None, "relu"])
def test_old_releases_are_not_asked_about_a_product_for_a_record(h100, activation):
    old, a = {"library": cudnn.load().restricted("9.9"), "device": h100}, half(64, 64)
    assert not engine_numbers(cudnn.matmul.plan(a, a, activation=activation, **old))
    with pytest.raises(cudnn.NotSupportedError, match="recorded_product"):
        cudnn.matmul.plan(a, a, activation=activation, api="graph", **old)


def test_old_releases_compile_no_fused_column(h100):
    old = {"library": cudnn.load().restricted("9.14"), "device": h100}
    plan = cudnn.matmul.plan(half(96, 16), half(16, 1), half(1), activation="tanh", **old)
    assert not (plan.fused and plan._executable.is_compiled)


def test_old_releases_are_not_asked_about_a_dilated_gradient_with_a_long_stride(h100):
    arguments = image(1, 8, 2, 2), image(8, 8, 3, 3), (1, 8, 9, 9)
    keywords = {"stride": 4, "dilation": 2, "device": h100}
    assert engine_numbers(cudnn.conv_backward_data.plan(*arguments, **keywords))
    old = cudnn.load().restricted("9.14")
    assert not engine_numbers(cudnn.conv_backward_data.plan(*arguments, **keywords, library=old))


def test_an_addend_with_gaps_is_copied(h100):
    addend = TensorSpec((2, 1, 32), "float16", strides=(64, 64, 2))
    plan = Case([half(2, 8, 16), half(2, 16, 32), addend], lambda g, a, b, c: a @ b + c).plan(
        **on_engines(h100)
    )
    assert plan.engine.startswith("graph: move + engine")


def test_a_convolution_of_views_is_copied(h100):
    x = TensorSpec((2, 8, 64, 5), "float16", strides=(80, 1, 480, 16), alignment=2)
    plan = Case([x, half(32, 8, 5, 5)], lambda g, x, w: g.conv(x, w)).plan(device=h100)
    assert {value.spec.layout for value in graph_of(plan).values} == {"NHWC"}


def test_pooling_in_a_graph_is_in_two_dimensions_and_not_of_bfloat16(h100):
    x = TensorSpec((2, 8, 6), "bfloat16", layout="NHWC")
    plan = cudnn.max_pool.plan(x, 2, device=h100, api="graph")
    specs = [value.spec for value in graph_of(plan).values]
    assert specs == [TensorSpec((2, 8, 1, n), "float32", layout="NHWC") for n in (6, 3)]


def test_a_long_row_has_no_fused_engine(h100):
    plan = Case([single(4_000_037)], lambda g, x: x * 2).plan(api="graph", device=h100)
    assert "passed over for the fault long_row" in why_not_fused(plan)


def test_a_row_governs_alternatives_and_entries_from_disk(h100):
    arguments = image(8, 12, 16, 16), image(8, 12, 16, 16), (12, 4, 3, 3)
    row = FAULTS["grouped_filter"]
    FAULTS["grouped_filter"] = dataclasses.replace(row, rules_out=None)
    try:
        unguarded = cudnn.conv_backward_weights.plan(*arguments, groups=3, padding=1, device=h100)
        faulty = next(p for p in unguarded.alternatives() if "engine 9 " in p.engine)._executable
    finally:
        FAULTS["grouped_filter"] = row
    assert 9 not in engine_numbers(unguarded)
    ((name, fingerprint, _),) = faulty.choice().calls
    with pytest.raises(cudnn.NotSupportedError, match="is not available"):
        planner.search_for(faulty.request).restore(
            Choice("graph: engines", [Saved(name, fingerprint, "{}")]), False
        )


def test_the_gradient_of_attention_gets_lengths_for_a_partial_tile(h100):
    for queries, has_lengths in ((1, True), (128, False)):
        q, k = half(1, 2, queries, 64), half(1, 2, 128, 64)
        plan = cudnn.attention.plan(q, k, k, training=True, device=h100).backward()
        assert ("kv_lengths" in str(graph_of(plan))) == has_lengths


def test_a_lone_query_with_lengths_has_no_flash_engine(h100):
    q, k, lengths = half(2, 1, 1, 64), half(2, 1, 8, 64), TensorSpec(2, "int32")
    assert cudnn.attention.plan(q, k, k, kv_lengths=lengths, device=h100).fused
    with pytest.raises(cudnn.NotSupportedError, match="attention_absent_query"):
        cudnn.attention.plan(q, k, k, q_lengths=lengths, device=h100)


def test_a_lone_query_with_alibi_has_no_flash_engine(h100):
    q, k = half(2, 1, 1, 64), half(2, 1, 8, 64)
    with pytest.raises(cudnn.NotSupportedError, match="attention_one_query_alibi"):
        cudnn.attention.plan(q, k, k, alibi=single(1), device=h100)


def test_no_engine_is_given_a_broadcast_condition(h100):
    graph = cudnn.Graph()
    x, test = graph.input("x", single(51, 36)), graph.input("test", TensorSpec((51, 1), "bool"))
    plan = graph.plan(graph.pointwise("binary_select", x * 3, -2.0, test), device=h100, api="graph")
    assert plan.engine == "graph: map"


def test_a_depthwise_convolution_adds_its_bias_apart(h100):
    plan = cudnn.conv.plan(X, image(16, 1, 3, 3), half(16), groups=16, device=h100)
    engines = [each.engine for each in plan.alternatives()]
    assert engines and all(each.endswith(" + map") for each in engines)


@pytest.mark.parametrize(("channels", "filters"), [(4, 16), (1, 16), (4, 3)])
def test_tensor_cores_lead_where_channels_are_whole_vectors(h100, channels, filters):
    x, w = image(32, channels, 224, 224), image(filters, channels, 3, 3)
    plan = cudnn.conv.plan(x, w, stride=2, padding=1, device=h100)
    is_whole = (channels, filters) == (4, 16)
    if not is_whole:  # our own kernel leads
        plan = plan.next_alternative()
    (call,) = plan._executable.calls
    assert plan._executable.is_suspect == ("TENSOR_CORE" in call.offer.notes) == is_whole
    assert not is_whole or plan.next_alternative().engine == "graph: engine 0"


def test_the_general_engine_sums_no_integers(h100):
    x, w = (TensorSpec(shape, "int8", layout="NHWC") for shape in ((1, 8, 8), (256, 1, 2)))
    with pytest.raises(cudnn.NotSupportedError, match="integer_sums"):
        cudnn.conv.plan(x, w, groups=8, device=h100)


def test_sums_of_int8_into_int32_lose_the_engine_that_is_wrong_for_them(h100):
    x, w = (TensorSpec(shape, "int8") for shape in ((1, 8, 65), (8, 8, 2)))
    assert engine_numbers(cudnn.conv.plan(x, w, padding=1, device=h100)) == {71}
    assert 28 in engine_numbers(cudnn.conv.plan(x, w, padding=1, out_dtype="int8", device=h100))


@pytest.mark.parametrize(("release", "fuses"), [("9.8.0", False), ("9.10.2", True)])
def test_early_releases_add_before_a_norm(h100, release, fuses):
    x, scale = half(1024, 1024), half(1024)
    where = {"device": h100, "library": cudnn.load().restricted(release)}
    assert cudnn.rms_norm.plan(x, scale, residual=x, **where).fused == fuses
    graph = Case([x, x, scale], lambda g, a, b, s: g.rms_norm(a + b, s))
    assert graph.plan(**where).fused == fuses


def test_cudnn_is_not_asked_about_a_convolution_with_a_product(h100):
    case = Case([X, W, half(10, 8)], lambda g, x, w, b: g.conv(x, w) @ b)
    pieces = case.plan(device=h100)._executable.pieces
    titles = [piece.executable.request.problem.name for piece in pieces]
    assert titles == ["conv", "matmul"]


def test_an_older_release_has_no_flash_gradient_with_lengths(h100):
    q, old = half(2, 1, 64, 64), {"library": cudnn.load().restricted("9.10.2"), "device": h100}
    forward = cudnn.attention.plan(q, q, q, q_lengths=TensorSpec(2, "int32"), training=True, **old)
    with pytest.raises(cudnn.NotSupportedError, match="attention_stray_rows"):
        forward.backward()


def test_no_compiled_engine_takes_a_lone_grouped_convolution(h100):
    plan = cudnn.conv.plan(half(2, 34, 24, 1), half(64, 17, 2, 2), padding=1, groups=2, device=h100)
    assert not any(each._executable.is_compiled for each in (plan, *plan.alternatives()))


@pytest.mark.parametrize(
    ("shape", "window", "wide"),
    [
        ((5, 1, 4, 12, 16), 2, (5, 3, 4, 12, 16)),
        ((3, 1, 1, 24), 1, (3, 3, 1, 24)),
        ((3, 1, 24), 2, (3, 3, 1, 24)),
    ],
    ids=str,
)
def test_one_channel_is_pooled_among_three(h100, shape, window, wide):
    now, then = (
        graph_of(
            cudnn.max_pool.plan(single(*shape), window, device=h100, api="graph", library=each)
        )
        for each in (cudnn.load(), cudnn.load().restricted("9.10.2"))
    )
    rules_out = FAULTS["one_channel_pooling"].rules_out
    assert rules_out(Offer(now, 0, {}, frozenset()))
    assert not rules_out(Offer(then, 0, {}, frozenset()))
    assert then.values[0].spec == TensorSpec(wide, "float32", layout="NHWC")


def test_a_selected_broadcast_is_noticed(h100):
    def is_ruled_out(compute, *others):
        graph = graph_of(Case([single(8, 64), *others], compute).plan(device=h100, api="graph"))
        return FAULTS["selected_broadcast"].rules_out(Offer(graph, 0, {}, frozenset()))

    def select(g, x, other):
        return g.pointwise("binary_select", x, other, g.pointwise("cmp_lt", x, 0.0))

    assert is_ruled_out(lambda g, x: g.pointwise("relu", x, lower_clip_slope=0.5, upper_clip=3))
    assert is_ruled_out(select, single(1, 1))
    assert not is_ruled_out(select, single(8, 64))
    assert not is_ruled_out(lambda g, x: g.pointwise("gelu", x))


@pytest.mark.parametrize(
    ("sides", "is_ruled_out"), [((1,), True), ((1, 1), True), ((1, 1, 1), True), ((1, 3), False)]
)
def test_no_compiled_engine_convolves_one_pixel(h100, sides, is_ruled_out):
    x, w = image(3, 72, *sides), image(24, 72, *[1] * len(sides))
    forward = cudnn.conv.plan(x, w, device=h100)
    plans = forward, cudnn.conv.plan(x, w, half(24), device=h100), *map(forward.backward, "xw")
    for graph in map(graph_of, plans):
        compiled, ready = (Offer(graph, 4, {}, frozenset(n)) for n in (["RUNTIME_COMPILATION"], []))
        assert FAULTS["one_pixel"].rules_out(compiled) == is_ruled_out
        assert not FAULTS["one_pixel"].rules_out(ready)


@pytest.mark.parametrize("groups", [1, 2])
def test_old_releases_compile_no_convolution_with_groups(h100, groups):
    w = image(8, 16 // groups, 3, 3)
    graph = graph_of(cudnn.conv.plan(X, w, half(8), groups=groups, padding=1, device=h100))
    compiled, ready = (Offer(graph, 4, {}, frozenset(n)) for n in (["RUNTIME_COMPILATION"], []))
    assert FAULTS["compiled_groups"].rules_out(compiled) == (groups > 1)
    assert not FAULTS["compiled_groups"].rules_out(ready)


def test_old_releases_compile_no_convolution_for_a_bias_alone(h100):
    def is_ruled_out(*bias, notes=("RUNTIME_COMPILATION",), **keywords):
        graph = graph_of(cudnn.conv.plan(X, W, *bias, padding=1, device=h100, **keywords))
        return FAULTS["vain_compiling"].rules_out(Offer(graph, 0, {}, frozenset(notes)))

    assert is_ruled_out(half(8)) and is_ruled_out(half(8), activation="relu")
    assert not is_ruled_out() and not is_ruled_out(half(8), notes=())
    assert not is_ruled_out(half(8), residual=image(2, 8, 8, 12), activation="relu")


@pytest.mark.parametrize(("release", "waits"), [("9.14", True), ("9.19", False)])
def test_a_norm_that_could_start_early_follows_a_memset(h100, release, waits):
    x, scale = half(64, 384), half(384)
    where = {"device": h100, "library": cudnn.load().restricted(release)}
    rows = cudnn.layer_norm.plan(x, scale, scale, training=True, **where)
    fused = Case([x, x, scale], lambda g, x, z, s: cudnn.rms_norm(x + z, s)).plan(**where)
    channels = cudnn.batch_norm.plan(X, single(16), single(16), training=True, api="graph", **where)
    for plan in (rows, rows.backward(), fused, channels):
        *before, norm = (call.name for call in plan._executable.calls)
        assert norm.startswith("engine")
        assert before[-1:] == ["cuMemsetD8Async"] * waits


def test_without_runtime_fusion_nothing_is_compiled(h100):
    plan = cudnn.conv.plan(X, W, device=h100, library=cudnn.load().restricted("runtime_fusion"))
    assert 71 in engine_numbers(cudnn.conv.plan(X, W, device=h100)) - engine_numbers(plan)


BOUNDS = {
    "max": lambda g, y: g.pointwise("max", y, 0.5),
    "clipped_relu": lambda g, y: cudnn.activation(y, "clipped_relu"),
    "relu": lambda g, y: g.pointwise("relu", y, upper_clip=3),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_fused_bound_is_a_selection_which_passes_nan_on(h100, name):
    plan = Case([X, W], lambda g, x, w: BOUNDS[name](g, g.conv(x, w))).plan(device=h100)
    words = str(graph_of(plan))
    assert plan.fused and "BINARY_SELECT" in words and "clip" not in words


@pytest.mark.parametrize(("release", "is_fused"), [("9.10.2", False), ("9.14", True)])
def test_no_relu_is_fused_where_it_would_lose_nan(h100, release, is_fused):
    library = cudnn.load().restricted(release)
    plan = cudnn.conv.plan(X, W, activation="relu", device=h100, library=library)
    assert plan.fused == is_fused
