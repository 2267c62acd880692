"""examples/resnet.py beside timm, with the published weights."""

import runpy

import numpy as np
import pytest

from tests.gpu.support import ROOT, Optional, run_python, torch

EXAMPLE, MODEL = ROOT / "examples" / "resnet.py", "timm/resnet18.a1_in1k"
timm, datasets = Optional("timm"), Optional("sklearn.datasets")


def test_logits_and_classes_match_timm(tmp_path):
    pytest.importorskip("pycuda.autoprimaryctx")
    example, photo = runpy.run_path(str(EXAMPLE)), tmp_path / "a flower.png"
    pytest.importorskip("PIL.Image").fromarray(datasets.load_sample_image("flower.jpg")).save(photo)
    model = timm.create_model("resnet18").double().eval()
    try:
        weights = example["read_weights"](MODEL)
    except OSError:
        pytest.skip(f"{MODEL} cannot be downloaded")
    model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    image = example["read_image"](photo)
    expected = model(torch.tensor(image)).detach().numpy().ravel()

    images = example["upload"](image)
    logits = example["classifier"](images, weights)(images).logits.get().ravel()
    # Twenty layers round to float16, each by up to 5e-4.
    assert np.abs(logits - expected).max() < 1e-2 * np.abs(expected).max()
    assert int(run_python(EXAMPLE, photo, "--model", MODEL).split()[2]) == expected.argmax()
