import runpy

import numpy as np
import pytest

from tests.gpu.support import ROOT, functional, leaf, run_function, run_python, torch


def test_the_digits_example_learns():
    for module in ("pycuda", "sklearn"):
        pytest.importorskip(module)
    last_line = run_python(ROOT / "examples" / "train_digits.py").splitlines()[-1]
    assert float(last_line.split()[-1].removesuffix("%")) >= 97


def unet_in_pytorch(x, weights, depth=0):
    def block(x, name):
        w, scale, bias = (weights[name + part] for part in ("", "_scale", "_bias"))
        linear = functional.conv2d(functional.pad(x, [1] * 4, "reflect"), w)
        return functional.silu(functional.group_norm(linear, 4, scale, bias))

    if depth == 2:
        return block(x, "bottom")
    skip = block(x, f"down{depth}")
    coarse = unet_in_pytorch(functional.avg_pool2d(skip, 2), weights, depth + 1)
    fine = functional.interpolate(coarse, skip.shape[2:], mode=("bilinear", "nearest")[depth])
    return block(torch.cat([fine, skip], 1), f"up{depth}")


def train_both_unets():
    example = runpy.run_path(ROOT / "examples" / "train_unet.py")
    ours, theirs = list(example["train"]()), []
    weights = {name: leaf(each) for name, each in example["initial_weights"]().items()}
    descent = torch.optim.Adam(weights.values(), example["RATE"])
    for images, labels in example["batches"]():
        features = unet_in_pytorch(torch.tensor(images), weights)
        logits = functional.conv2d(features, weights["head"], weights["bias"])
        theirs.append((loss := functional.cross_entropy(logits, torch.tensor(labels))).item())
        descent.zero_grad()
        loss.backward()
        descent.step()
    np.testing.assert_allclose(ours, theirs, rtol=1e-2)
    assert ours[-1] < ours[0] / 4


def test_the_unet_example_has_the_losses_of_pytorch():
    pytest.importorskip("pycuda")
    run_function(train_both_unets)
