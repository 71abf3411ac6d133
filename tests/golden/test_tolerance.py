import numpy as np
import pytest

from dmlc.golden import assert_close

ONES = np.ones((1, 2, 2, 5), np.float32)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("actual", "expected", "loose", "tight", "message"),
    [
        (ONES + 2e-3, ONES, {"precision": "fp16"}, {}, "20 of 20 elements are off"),
        (changed(ONES, (0, 1, 0, 3), 2), ONES, {"atol": 1}, {"rtol": 0.9}, r"worst is \[0, 1, 0, 3\]: 2, expected 1"),
        (ONES + 3 * 2**-23, ONES, {"ulp": 3}, {"ulp": 2}, "are off"),
        (ONES + 2**-10, ONES, {"ulp": 1, "precision": "fp16"}, {"ulp": 1}, "are off"),
        (ONES + 0.01, ONES, {"psnr": 39.9}, {"psnr": 40.1}, "PSNR is 40.0 dB"),
        (ONES + 0.01, ONES, {"psnr": 59, "peak": 10}, {"psnr": 59}, "PSNR"),
        (changed(ONES, (0, ..., 0, 0), 9), ONES, {"pixels_off": 0.1}, {"pixels_off": 0.09}, "10.000% of pixels"),
        ([[9.0, 1, 2, 0]], [[5.0, 4, 3, 0]], {"top_k": 3}, {"top_k": 2}, "top 2 differ in 1 of 1 rows"),
        ([1.0, 1], [1.0, 0], {"cosine": 0.7}, {"cosine": 0.71}, "cosine is 0.707107"),
        ([2**62 + 1], [2**62], {"atol": 1}, {}, "are off"),
        (1.5, 1.0, {"atol": 0.5}, {}, "are off"),
    ],
)
def test_each_measure(actual, expected, loose, tight, message):
    assert_close(actual, expected, **loose)
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected, **tight)


@pytest.mark.parametrize("limits", [{}, {"atol": 1e30}, {"psnr": 0}, {"pixels_off": 1}, {"top_k": 1}, {"cosine": 0}])
def test_nan_and_wrong_shapes_never_pass(limits):
    nan, infinite = (changed(ONES, (0, 0, 0, 0), value) for value in (np.nan, np.inf))
    for actual, expected in ((nan, ONES), (ONES, nan), (nan, nan), (infinite, ONES), (ONES[0], ONES)):
        with pytest.raises(AssertionError):
            assert_close(actual, expected, **limits)
    assert_close(infinite, infinite, **limits)
