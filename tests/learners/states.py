import numpy as np


def assert_equal_values(actual, expected, path="state"):
    """Compare nested dicts, lists and record arrays. NaN equals NaN."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key in expected:
            assert_equal_values(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_equal_values(*pair, f"{path}[{index}]")
    elif isinstance(expected, np.ndarray):
        for field in expected.dtype.names or [...]:
            np.testing.assert_array_equal(actual[field], expected[field], f"{path} {field}")
    else:
        assert actual == expected, path
