"""Lengths that change: as values of one plan, and as shapes that share kernels."""

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._cuda.site import current_site
from tests.graph.cases import half


def uploads(launches):
    return [each.arguments[1] for each in launches if each.function.startswith("cuMemcpyHtoD")]


def test_lengths_and_pages_from_the_host_need_no_new_plan(gpu):
    q, pages = gpu.array(half(2, 2, 1, 8)), gpu.array(half(9, 2, 4, 8))
    plan = cudnn.attention.plan(q, pages, pages, kv_lengths=[8, 1], page_table=[[0, 1], [2]])
    known = len(current_site().executables)
    values = {"kv_lengths": [3, 7], "page_table": [[8, -1], [5, 6]]}
    for call in (plan, cudnn.attention):
        assert uploads(gpu.launches(call, q, pages, pages, **values)) == ["[3, 7]", "[8, 0, 5, 6]"]
    assert len(current_site().executables) == known
    with pytest.raises(ValueError, match="2 of pages 0 to 8"):
        plan(q, pages, pages, kv_lengths=[3, 7], page_table=[[0, 1], [5, 9]])
    with pytest.raises(ValueError, match="the plan is for"):
        plan(q, pages, pages, page_table=[[0, 1, 2], [5]])


BY_LENGTH = {
    "attention": lambda n: [half(1, 2, n, 64)] * 3,
    "matmul": lambda n: [half(n, 64), half(64, 64), half(64)],
    "rms_norm": lambda n: [half(n, 64), half(64)],
}


@pytest.mark.parametrize("name", BY_LENGTH)
def test_a_second_length_starts_a_kernel_cache(gpu, name):
    def cache(length, **keywords):
        (call,) = getattr(cudnn, name).plan(*BY_LENGTH[name](length), **keywords)._executable.calls
        return next((each for each in call._plan._children if each.kind == "KERNEL_CACHE"), None)

    first, second, third = map(cache, (128, 200, 77))
    assert first is None and second is third is not None
    old = cudnn.load().restricted("kernel_cache")
    assert cache(300, library=old) is cache(301, library=old) is None


def test_new_operations_are_nodes_of_a_graph(gpu):
    graph, specs = cudnn.Graph(), (half(2, 2, 8, 128), cudnn.TensorSpec((128, 64), "int8"))
    q, w = map(graph.input, "qw", specs)
    y = cudnn.attention(q, q, q, causal="bottom_right", kv_lengths=[3, 8])
    plan = graph.plan(cudnn.matmul(y, w, b_scale=0.25))
    launches = gpu.launches(plan, *map(gpu.array, specs))
    assert uploads(launches) == ["[3, 8]"] and "0.25" in str(launches[-1].arguments)
