"""ONNX's node tests, and well-known models beside onnxruntime on the CPU."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from tests.gpu.support import Optional
from tools import onnx_models

judge, onnxruntime = Optional("tests.onnx.judge"), Optional("onnxruntime")
SHARDS = 32
# Of the largest result. Up to a hundred layers each round, and later ones amplify that.
TOLERANCES = {"float32": 2e-4, "float16": 3e-2}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_of_onnxs_cases_that_translates_is_right(shard):
    pytest.importorskip("onnx", "1.24")  # whose inliner and expected results the manual counts on
    cases = [c for c in judge.cases()[shard::SHARDS] if judge.is_within(c, cudnn.load().features)]
    verdicts = [judge.verdict(c, lambda prepared, arrays: prepared.run(arrays)) for c in cases]
    assert verdicts == judge.interpreted_verdicts(cases) and {*verdicts} <= {"right", "refused"}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("name", "exporter"), onnx_models.FILES)
def test_a_model_matches_onnxruntime(name, exporter, dtype):
    cudnn.load()  # first, or PyTorch's copy would be the one in this process
    for module in ("onnxruntime", "onnxscript", "timm", "transformers"):
        pytest.importorskip(module)
    try:
        path, inputs = onnx_models.path_of(name, exporter), onnx_models.inputs_of(name, 3)
    except FileNotFoundError:
        pytest.skip(f"{name} cannot be downloaded")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, inputs)
    step = cudnn.onnx.load(path, dtype).bind(**{n: cudnn.to_device(a) for n, a in inputs.items()})
    for _ in range(3):  # the later ones are replays
        (found,) = step().values()
        limit = TOLERANCES[dtype] * np.abs(expected).max()
        np.testing.assert_allclose(found.get(), expected, rtol=0, atol=limit, strict=True)
