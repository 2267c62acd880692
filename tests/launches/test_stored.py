"""Plan cache entries that release 0.1.0 wrote on an H200 still decide what is launched."""

import json
import shutil
from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._planning import tuning
from tests.graph.cases import image

ENTRIES = Path(__file__).parents[1] / "data" / "plan-cache-0.1.0"
X, W = image(8, 32, 14, 14), image(32, 32, 3, 3)


def test_entries_of_the_first_release_need_no_tuning(gpu, tmp_path):
    stored = []
    for path in ENTRIES.iterdir():
        Path(shutil.copy(path, tmp_path)).chmod(0o600)
        _, kernels = json.loads(path.read_bytes())["choice"]
        stored.append(" + ".join(name for name, _, _ in kernels))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDNN_FFI_CACHE_DIR", str(tmp_path))
        patch.delenv("CUDNN_FFI_CACHE_LIMIT")
        patch.delattr(tuning, "fastest")
        plans = [
            plan
            for api in ("graph", "legacy")
            for plan in (
                cudnn.conv.plan(X, W, tune=True, api=api),
                cudnn.conv_backward_data.plan(X, W, X.shape, padding=1, tune=True, api=api),
            )
        ]
    assert sorted(plan.engine.partition(": ")[2] for plan in plans) == sorted(stored)
    for plan in plans:
        assert gpu.launches(plan, *map(gpu.array, plan.inputs.values()))
