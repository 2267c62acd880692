"""The comparison that the GPU tests rely on."""

import numpy as np
import pytest

from cudnn_ffi._tensors.dtypes import decode, encode
from tests.gpu.support import FLOATS, assert_close, random


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_error_in_the_small_rows_shows(dtype):
    expected = random((16, 64), "float64") * np.repeat([10, 1], 8)[:, None]
    actual = decode(encode(expected, dtype), dtype).astype(np.float64)
    assert_close(actual, expected, dtype)
    actual[8:] *= 1.1
    with pytest.raises(AssertionError, match=r"elements are wrong.* \(8, \d+\)"):
        assert_close(actual, expected, dtype)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e-3])
def test_one_element_is_enough(value):
    actual = np.zeros(1000)
    actual[7] = value
    with pytest.raises(AssertionError):
        assert_close(actual, np.zeros(1000))
