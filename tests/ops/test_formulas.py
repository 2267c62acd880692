"""Our formulas for what cuDNN has no call for, worked out in NumPy's float64."""

import numpy as np
import pytest

from cudnn_ffi._ops.pointwise.elementary import _GRADIENTS
from cudnn_ffi._ops.separate import elementary, formulas
from cudnn_ffi._verify.families.elementary import DEFINITIONS
from cudnn_ffi._verify.families.elementwise import activated
from cudnn_ffi._verify.tape import Tensor, gradients

STEPS = {
    "abs": abs,
    "add": np.add,
    "bits": lambda x: x.view("int64").astype(float),
    "from_bits": lambda x: x.astype("int64").view(float),
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "over_root": lambda x, square: np.where(square > 0, x / np.sqrt(square), np.nan),
    "relu_bwd": lambda x, test: np.where(test > 0, x, 0),
    "series": lambda x, *coefficients: x * np.polyval(coefficients[::-1], x * x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "trunc": lambda x: x.astype("int64").astype(float),
}
RNG = np.random.default_rng(0)
EDGES = np.array([0, np.inf, np.nan, 1, -1, 2, -3, 0.5, 1 + 2**-23, 88.5, -100, 2**-149])
USUAL = RNG.normal(0, 4, 2000).astype("float32").astype(float)
ANY = RNG.integers(0, 2**32, 5000).astype("uint32").view("float32")
ANY = np.r_[EDGES, USUAL, ANY[np.isfinite(ANY)]]


def step(mode, *operands):
    function = (elementary.FUNCTIONS | elementary._PARTS).get(mode)
    return formulas.worked_out(step, function, *operands) if function else STEPS[mode](*operands)


def assert_rounded(actual, expected, rtol=1.2e-7):
    np.testing.assert_allclose(actual.astype("float32"), expected.astype("float32"), rtol)


@pytest.mark.parametrize("name", DEFINITIONS)
@np.errstate(all="ignore")
def test_a_function_and_its_gradient(name):
    (function, slope), mode = DEFINITIONS[name], name.replace("absolute", "abs")
    assert_rounded(step(mode, ANY), function(ANY), 6e-7 if name == "erf" else 1.2e-7)
    if mode in _GRADIENTS:
        x, dy = abs(USUAL) if name == "log" else USUAL, USUAL[::-1]
        assert_rounded(formulas.worked_out(step, _GRADIENTS[mode], dy, x), dy * slope(x))


@np.errstate(all="ignore")
def test_division_is_rounded_correctly():
    edges = np.r_[EDGES, -EDGES]
    for a, b in ((ANY, RNG.permutation(ANY)), np.meshgrid(edges, edges)):
        assert_rounded(step("div", a, b), a / b, rtol=0)


@np.errstate(all="ignore")
def test_powers():
    base, exponent = np.meshgrid(np.r_[0, 1, np.inf, USUAL], [-3, -2, -0.5, 0, 0.3, 1, 2, 7, 2**30])
    assert_rounded(step("pow", base, exponent), base**exponent)


@pytest.mark.parametrize("mode", formulas.DEFINITIONS)
@np.errstate(all="ignore")
def test_an_activation_and_its_gradient(mode):
    x, dy = Tensor(USUAL), Tensor(USUAL[::-1])
    y = activated(x, mode)
    np.testing.assert_allclose(formulas.evaluate(step, mode, None, x.data), y.data, 1e-9, 1e-13)
    dx = formulas.evaluate(step, mode, None, dy.data, x.data)
    np.testing.assert_allclose(dx, gradients([(y, dy)], x)[0], 1e-9, 1e-12)
