"""What cuBLAS is asked for: which elements meet, in which type, on which stream and workspace."""

import itertools
import json
import re
import threading
from unittest import mock

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._ops.matmul import blas
from cudnn_ffi._ops.quantized.sums import byte_product
from cudnn_ffi._tensors.spec import dense_strides
from tests.launches.memory import with_memory
from tests.launches.test_direct import product_by_definition

HALF = TensorSpec((8, 16), "float16"), TensorSpec((16, 24), "float16")


def products(launches):
    return [each for each in launches if each.function.startswith("cublas")]


def launched(gpu, plan, **keywords):
    inputs, outputs = gpu.arrays_for(plan)
    return gpu.launches(plan, **inputs, out=[*outputs.values()], **keywords), inputs | outputs


def operands_of(launch):
    """For a, b and c: the address, the bytes of an element, the leading dimension, the stride."""
    for address, words in (launch.arguments[at] for at in (3, 4, 6)):
        bits, steps = re.fullmatch(r" b?f(\d+) by (.*)", words).groups()
        yield address, int(bits) // 8, *[*json.loads(steps), 0][:2]


def sizes_of(launch):
    count = int(launch.arguments[7]) if "Batched" in launch.function else 1
    return count, *json.loads(launch.arguments[1])


def terms_of(launch):
    """The addresses of each term's two factors and of its sum, as cuBLAS's manual defines them."""
    (_, m, n, k), (matrix, i, j, p) = sizes_of(launch), np.indices(sizes_of(launch))
    places = [(i, p, m, k), (p, j, k, n), (i, j, m, n)]
    found = []
    for operand, op, place in zip(
        operands_of(launch), launch.arguments[0] + "N", places, strict=True
    ):
        (address, itemsize, leading, stride), (row, column, rows, columns) = operand, place
        assert leading >= (rows if op == "N" else columns)
        index = row + column * leading if op == "N" else column + row * leading
        found.append((address + itemsize * (index + matrix * stride)).ravel().tolist())
    return [(*sorted((a, b)), c) for a, b, c in zip(*found, strict=True)]


def addresses_of(array):
    spec = array.spec
    return array.address + spec.itemsize * np.tensordot(spec.strides, np.indices(spec.shape), 1)


def terms_meant(a, b, c):
    spread = np.broadcast_arrays(
        a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :], c[..., None]
    )
    found = (each.ravel().tolist() for each in spread)
    return [(*sorted((a, b)), c) for a, b, c in zip(*found, strict=True)]


def view(rng, shape, dtype):
    """With its rows or its columns adjacent, and maybe gaps between those and between matrices."""
    batch, sides = range(len(shape) - 2), rng.permutation([len(shape) - 2, len(shape) - 1])
    room = [*shape[:-2], *(size + rng.integers(3) for size in shape[-2:])]
    return TensorSpec(shape, dtype, strides=dense_strides(room, [*batch, *sides]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_views_and_broadcasts_meet_as_in_numpy_without_a_copy(gpu, dtype):
    rng = np.random.default_rng(0)
    batches = [((), ()), ((3,), (3,)), ((3,), ()), ((), (2,)), ((2, 3), (2, 3)), ((2, 3), (1, 1))]
    for (first, second), sizes in itertools.product(
        batches, [(4, 5, 3), (1, 5, 3), (4, 1, 3), (4, 5, 1), (1, 1, 1)]
    ):
        m, n, k = sizes
        a, b = view(rng, (*first, m, k), dtype), view(rng, (*second, k, n), dtype)
        y = view(rng, (*np.broadcast_shapes(first, second), m, n), dtype)
        if 1 in (m, n):
            y = TensorSpec(y.shape, dtype)
        launches, arrays = launched(gpu, cudnn.matmul.plan(a, b, out=y))
        (launch,) = launches
        meant = terms_meant(*(addresses_of(arrays[name]) for name in "aby"))
        assert sorted(terms_of(launch)) == sorted(meant), (a, b, y)
        assert launch.arguments[2] == "1" and launch.arguments[5] == "0"


@pytest.mark.parametrize("sizes", [(4, 5, 3), (1, 5, 3), (4, 1, 3), (4, 5, 1), (1, 1, 1)])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_linear_layer_is_one_kernel(gpu, dtype, sizes):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    for _ in range(6):
        a, b, bias = view(rng, (m, k), dtype), view(rng, (k, n), dtype), TensorSpec(n, dtype)
        pitch = n + 2 if min(m, n) > 1 else n
        residual = TensorSpec((m, n), dtype, strides=(pitch, 1))
        plan = cudnn.matmul.plan(a, b, bias, residual=residual, out=TensorSpec((m, n), dtype))
        (launch,), arrays = launched(gpu, plan)
        meant = terms_meant(*(addresses_of(arrays[name]) for name in "aby"))
        assert launch.function == "cublasLtMatmul" and sorted(terms_of(launch)) == sorted(meant)
        assert plan.fused and plan.engine == "legacy: cublasLtMatmul"
        assert launch.addresses[3:5] == [arrays["residual"].address, arrays["bias"].address]
        assert launch.arguments[5] == "1" and sizes_of(launch)[1] == n
        assert launch.arguments[8][2].endswith(f"[{pitch}]")


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("m", "n"), [(24, 1), (1, 24)])
def test_cublas_writes_no_vector_with_gaps(gpu, m, n, has_bias):
    bias = TensorSpec(n, "float16") if has_bias else None
    y = TensorSpec((m, n), "float16", strides=(2, 2))
    factors = TensorSpec((m, 31), "float16"), TensorSpec((31, n), "float16")
    launches, arrays = launched(gpu, cudnn.matmul.plan(*factors, bias, out=y))
    (product,) = products(launches)
    assert arrays["y"].address not in product.addresses
    assert arrays["y"].address in launches[-1].addresses


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_sum_in_float32_is_long(gpu, dtype, has_bias):
    terms, bias = 2**21 + 5, TensorSpec(5, dtype) if has_bias else None
    factors = TensorSpec((3, terms), dtype), TensorSpec((terms, 5), dtype)
    launches, _ = launched(gpu, cudnn.matmul.plan(*factors, bias))
    counts_and_terms = [sizes_of(each)[::3] for each in products(launches)]
    assert counts_and_terms == [(2048, 1024), (1, 5)]


@pytest.mark.parametrize(("terms", "dtype"), [(12, "float32"), (14, "float32"), (13, "float16")])
@pytest.mark.parametrize("batches", [((), ()), ((2,), (2,)), ((2,), ()), ((), (2,))], ids=str)
def test_the_parts_of_a_long_sum_have_each_term_once(gpu, batches, terms, dtype):
    """This tests our splitting and adding up, not cuBLAS."""
    rng, (first, second) = np.random.default_rng(0), batches
    a, b, bias = (rng.integers(-9, 9, s) for s in ((*first, 3, terms), (*second, terms, 5), 5))
    short = {"_LONGEST_SUM": 8, "_SHORTEST_PART": 4, "_in_blocks": product_by_definition}
    with with_memory(gpu), mock.patch.multiple(blas, **short):
        arrays = [cudnn.to_device(each, dtype) for each in (a, b, bias)]
        np.testing.assert_array_equal(cudnn.matmul(*arrays[:2]).get(), a @ b)
        np.testing.assert_array_equal(cudnn.matmul(*arrays).get(), a @ b + bias)


def test_no_sum_of_int8_passes_what_float32_holds(gpu):
    plan = byte_product.plan(TensorSpec((3, 2096), "int8"), TensorSpec((32, 2096), "int8"))
    launches, arrays = launched(gpu, plan)
    parts = products(launches)
    assert [sizes_of(each)[3] for each in parts] == [1024, 1024, 48]
    starts = [sorted(at - at.base for at in each.addresses[:2]) for each in parts]
    assert starts == [[0, 0], [1024, 1024], [2048, 2048]]
    assert [arrays["y"].address in each.addresses for each in launches] == [1, 0, 1, 0, 1]


def test_cublaslt_is_told_the_alignments_and_to_keep_its_sums_wide(gpu):
    cudnn.matmul.plan(
        TensorSpec((8, 16), "float16", alignment=2), HALF[1], TensorSpec(24, "float16")
    )
    assert gpu.cublas.preference == {1: 32 << 20, 3: 2, 5: 16, 6: 2, 7: 16, 8: 16}


@pytest.mark.parametrize("reason", ["a batch", "no kernel", "a long stride"])
def test_elsewhere_the_sums_start_from_the_bias(gpu, reason):
    a, b = (TensorSpec((2, *each.shape), "float16") for each in HALF)
    if reason == "no kernel":
        a, b = HALF
        gpu.cublas.faults["cublasLtMatmulAlgoGetHeuristic"] = lambda *arguments: 15
    if reason == "a long stride":
        a, b = TensorSpec(HALF[0].shape, "float16", strides=(2_400_000, 1)), HALF[1]
    plan = cudnn.matmul.plan(a, b, TensorSpec(24, "float16"))
    (filling, product), arrays = launched(gpu, plan)
    assert not plan.fused
    assert filling.addresses == [arrays["bias"].address, arrays["y"].address]
    assert product.function.startswith("cublasGemm") and product.arguments[5] == "1"


def test_a_wide_gradient_is_not_rounded_under_the_graph_api(gpu):
    plan = cudnn.matmul.plan(*HALF, out_dtype="float32", api="graph").backward()
    products = [line for line in gpu.words_of(plan) if line.startswith("cublas")]
    assert len(products) == 2 and not any("f16" in line or "tf32" in line for line in products)


def test_gradients_sum_over_the_batch_that_a_factor_served(gpu):
    a, b = TensorSpec((2, 3, 4, 5), "float32"), TensorSpec((5, 6), "float32")
    plan = cudnn.matmul_backward.plan(TensorSpec((2, 3, 4, 6), "float32"), a, b)
    (for_a, for_b), arrays = launched(gpu, plan)
    at = {name: addresses_of(each) for name, each in arrays.items()}
    assert sorted(terms_of(for_a)) == sorted(terms_meant(at["dy"], at["b"].T, at["da"]))
    meant = terms_meant(at["a"].swapaxes(-1, -2), at["dy"], at["db"])
    assert sorted(terms_of(for_b)) == sorted(meant)


def test_heads_of_tokens_are_copied_if_small_and_else_taken_sequence_by_sequence(gpu):
    def called(length):
        heads = TensorSpec((2, 8, length, 64), "float16", strides=(length * 512, 64, 512, 1))
        launches, _ = launched(gpu, cudnn.matmul.plan(heads, TensorSpec((2, 8, 64, 64), "float16")))
        return [each.function[:10] for each in launches]

    assert called(16) == ["map", "cublasGemm"] and called(4096) == ["cublasGemm"] * 2


@pytest.mark.parametrize(
    ("dtype", "keywords", "types", "compute"),
    [
        ("float32", {}, "f32 f32 f32", "32f"),
        ("float32", {"allow_tf32": True}, "f32 f32 f32", "tf32"),
        ("float64", {"allow_tf32": True}, "f64 f64 f64", "64f"),
        ("float16", {"allow_tf32": True}, "f16 f16 f16", "32f"),
        ("bfloat16", {"out_dtype": "float32"}, "bf16 bf16 f32", "32f"),
    ],
)
def test_sums_are_as_wide_as_promised(gpu, dtype, keywords, types, compute):
    factors = TensorSpec((8, 16), dtype), TensorSpec((16, 24), dtype)
    (launch,), _ = launched(gpu, cudnn.matmul.plan(*factors, **keywords))
    assert " ".join(launch.arguments[at][1].split()[0] for at in (3, 4, 6)) == types
    assert launch.arguments[7] == compute
    assert {state.math_mode for state in gpu.cublas.handles.values() if state.workspace} == {16}


def test_bfloat16_before_ampere_runs_on_float32_copies(gpu):
    gpu.driver.capability = 75
    square = TensorSpec((8, 8), "bfloat16")
    (launch,) = products(launched(gpu, cudnn.matmul.plan(square, square))[0])
    assert [itemsize for _, itemsize, _, _ in operands_of(launch)] == [4, 4, 4]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3 << 30, 2), (2, 1)),
        ((1, 3 << 30), (3 << 30, 1)),
        ((70_000, 8), (8, 70_000)),
        ((200_000, 2, 2), (200_000, 2, 2)),
    ],
)
def test_sizes_past_what_a_call_takes(gpu, a, b):
    plan = cudnn.matmul.plan(TensorSpec(a, "float16"), TensorSpec(b, "float16"))
    launches, sums = products(launched(gpu, plan)[0]), set()
    assert sum(np.prod(sizes_of(each), dtype=object) for each in launches) == np.prod(a) * b[-1]
    for launch in launches:
        count, m, n, k = sizes_of(launch)
        assert count < 1 << 16 and max(m * k, k * n, m * n) < 1 << 31
        address, itemsize, _, _ = [*operands_of(launch)][2]
        assert launch.arguments[5] == str(int(address in sums))
        assert itemsize == (2 if k == a[-1] else 4)
        sums.add(address)


def test_each_stream_has_its_own_workspace(gpu):
    plan, streams = cudnn.matmul.plan(*HALF), [gpu.driver.stream(), gpu.driver.stream()]
    first, second, third = (launched(gpu, plan, stream=s)[0][0] for s in (*streams, streams[0]))
    assert [each.stream for each in (first, second, third)] == [*streams, streams[0]]
    assert first.addresses[-1] == third.addresses[-1] != second.addresses[-1]
    assert gpu.is_allocated([first, second, third])


def test_a_repeated_product_is_one_call(gpu):
    step = cudnn.matmul.plan(*HALF).bind(*map(gpu.array, HALF))
    first = gpu.launches(step)
    gpu.cublas.faults["cublasSetStream_v2"] = lambda *arguments: 1
    assert gpu.launches(step) == first


@pytest.mark.parametrize("limit", [0, 1000, 1 << 20])
def test_a_workspace_limit_holds(gpu, limit):
    plan = cudnn.matmul.plan(*HALF, workspace_limit=limit)
    (launch,), _ = launched(gpu, plan)
    given = [state.workspace for state in gpu.cublas.handles.values()][-1][1]
    assert given == plan.workspace_size <= limit and "its own workspace" not in launch.arguments


def test_a_first_product_inside_a_strict_capture(gpu):
    stream, (a, b) = gpu.driver.stream(), map(gpu.array, HALF)
    with gpu.foreign_capture(stream) as graph:
        cudnn.matmul(a, b, out=gpu.array(TensorSpec((8, 24), "float16")), stream=stream)
    (launch,) = graph.launches
    assert launch.function == "cublasGemmEx" and len(launch.addresses) == 4


def test_a_bound_network_records_its_products_with_their_stream(gpu):
    graph = cudnn.Graph()
    x, w = (graph.input(name, TensorSpec((16, 16), "float32")) for name in "xw")
    plan = graph.plan(cudnn.matmul(x @ w, w, residual=x))
    inputs, outputs = gpu.arrays_for(plan)
    step = plan.bind(**inputs, out=[*outputs.values()])
    with mock.patch.object(gpu.driver, "cuGraphLaunch", wraps=gpu.driver.cuGraphLaunch) as replay:
        runs = [gpu.launches(step) for _ in range(4)]
    assert replay.called and len(runs[0]) == 2
    assert all(run == runs[0] for run in runs)
    assert gpu.launches(plan, **inputs, out=[*outputs.values()]) == runs[0]


def test_threads_share_no_handle_and_convolutions_make_none(gpu):
    count = len(gpu.cublas.handles)
    image = TensorSpec((1, 32, 8, 8), "float32")
    launched(gpu, cudnn.conv.plan(image, TensorSpec((32, 32, 3, 3), "float32")))
    assert len(gpu.cublas.handles) == count
    launched(gpu, cudnn.matmul.plan(*HALF))
    thread = threading.Thread(target=cudnn.matmul.plan, args=HALF)
    thread.start(), thread.join()
    assert len(gpu.cublas.handles) == count + 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_cublas_that_is_hidden_or_cannot_start_costs_only_speed(gpu, dtype):
    factors = TensorSpec((8, 16), dtype), TensorSpec((16, 24), dtype)
    assert "cublas" in cudnn.matmul.plan(*factors, library=cudnn.load().restricted("7.6.5")).engine
    hidden = cudnn.matmul.plan(*factors, library=cudnn.load().restricted("cublas")).engine
    gpu.cublas.faults["cublasCreate_v2"] = lambda cell: 1
    assert cudnn.matmul.plan(*factors).engine == hidden and "cublas" not in hidden


def test_a_failure_names_the_call(gpu):
    gpu.cublas.faults["cublasGemmEx"] = lambda *arguments: 13
    with pytest.raises(
        cudnn.ExecutionFailedError, match="cublasGemmEx failed with CUBLAS_STATUS_EX"
    ):
        launched(gpu, cudnn.matmul.plan(*HALF))
