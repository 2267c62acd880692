"""Real H100 plans for convolutions, built with no GPU."""

from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._cli import main

RECORD = Path(__file__).parents[1] / "data" / "h100-cudnn-9.19.0.json"


@pytest.fixture
def h100(library_9_19):
    return {"library": library_9_19, "device": cudnn.DeviceRecord.load(RECORD)}


@pytest.mark.parametrize("operation", ["conv", "conv_transpose"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_forward_and_derived_plans(h100, axes, dtype, layout, operation):
    x, w = (TensorSpec((n, 8, *[s] * axes), dtype, layout=layout) for n, s in ((2, 9), (8, 3)))
    plan = getattr(cudnn, operation).plan(x, w, stride=2, padding=1, **h100)
    y = TensorSpec((2, 8, *[5 if operation == "conv" else 17] * axes), dtype, layout=layout)
    assert (plan.inputs, plan.outputs) == ({"x": x, "w": w}, {"y": y})
    assert plan.engine.startswith("graph: engine")
    assert (plan.backward().inputs, plan.backward().outputs) == ({"dy": y, "w": w}, {"dx": x})
    assert plan.backward("w").outputs == {"dw": w}


def test_a_whole_residual_layer_is_one_engine(h100):
    x, w = (TensorSpec(s, "float16", layout="NHWC") for s in ((32, 64, 56, 56), (64, 64, 3, 3)))
    bias = TensorSpec(64, "float16")
    plan = cudnn.conv.plan(x, w, bias, padding="same", residual=x, activation="relu", **h100)
    assert plan.fused and " + " not in plan.engine


def test_keywords_narrow_the_engines(h100):
    x, w = (TensorSpec(s, "float32", layout="NHWC") for s in ((8, 64, 28, 28), (64, 64, 3, 3)))

    def plans(**keywords):
        first = cudnn.conv.plan(x, w, **keywords, **h100).backward("w")
        return {plan.engine: plan.workspace_size for plan in (first, *first.alternatives())}

    everything = plans(allow_tf32=True)
    assert plans(deterministic=True).keys() < plans().keys() < everything.keys()
    assert max(plans(workspace_limit=0).values()) == 0 < max(everything.values())


def test_a_release_without_the_feature_is_named(library, h100):
    if not library.features.device_properties:
        specs = TensorSpec((1, 1, 3, 3), "float32"), TensorSpec((1, 1, 3, 3), "float32")
        with pytest.raises(cudnn.FeatureUnavailableError, match=f"not in cuDNN {library.version}"):
            cudnn.conv.plan(*specs, library=library, device=h100["device"])
    assert library.features.device_properties == (library is h100["library"])


def test_check_says_what_it_ran(capsys, library_9_19):
    assert main(["check", "--device", str(RECORD)]) == 0
    output = capsys.readouterr().out
    assert "Folded, its data gradient is (8, 128, 14, 14)" in output
    assert "Planned convolution + bias + ReLU for NVIDIA H100" in output
    has_gpu = "It matches NumPy" in output
    assert has_gpu != ("Not run: the fused convolution" in output)
    assert main(["check", "--require-gpu"]) == (0 if has_gpu else 1)
