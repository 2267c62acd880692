import pytest

from tests.gpu.support import ROOT, run_python


def test_the_digits_example_learns():
    for module in ("pycuda", "sklearn"):
        pytest.importorskip(module)
    last_line = run_python(ROOT / "examples" / "train_digits.py").splitlines()[-1]
    assert float(last_line.split()[-1].removesuffix("%")) >= 97
