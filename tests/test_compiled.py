import os
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

from influence.compiled import kernel
from influence.linking import view_as_matrix

CALLER = """
from callee import get_value
from influence.compiled import kernel

@kernel
def call_kernel():
    return get_value()

print(call_kernel(), sum(call_kernel.stats.cache_hits.values()))
"""
CALLEE = "from influence.compiled import kernel\n@kernel\ndef get_value():\n    return {}\n"


def test_editing_a_callee_in_another_file_invalidates_the_cache(tmp_path):
    def run_caller():
        command = [sys.executable, "-B", str(tmp_path / "caller.py")]
        return subprocess.check_output(command, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    assert run_caller() == ["1", "0"]
    assert run_caller() == ["1", "1"]
    (tmp_path / "callee.py").write_text(CALLEE.format(22))
    assert run_caller() == ["22", "0"]


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    regular_file = tmp_path / "__pycache__"  # no directory can be created at or below it
    regular_file.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(regular_file))
    command = [sys.executable, str(tmp_path / "caller.py")]
    assert subprocess.check_output(command, text=True, env=os.environ | variables) == "1 0\n"


BOTH_ROLES = """
import numpy as np
from influence.compiled import kernel

@kernel
def make_array(size):
    return np.ones(size)

@kernel
def print_array(size):
    print(make_array(size))

print_array(2)
print(make_array(3))
"""


def test_cached_kernel_is_both_a_callee_and_an_entry_point(tmp_path):
    (tmp_path / "roles.py").write_text(BOTH_ROLES)
    for _ in range(2):
        output = subprocess.check_output([sys.executable, str(tmp_path / "roles.py")], text=True)
        assert output == "[1. 1.]\n[1. 1. 1.]\n"


LAZY = """
from influence.compiled import kernel

@kernel(lazy=True)
def double_value(value) -> float:
    if value < 0:
        raise ValueError("negative")
    return 2.0 * value

@kernel(lazy=True)
def get_wrong_type() -> int:
    return 0.5

@kernel
def call_kernel(value):
    return get_wrong_type() if value == 99 else double_value(value) if value else 0.0

print(call_kernel(0), len(double_value.signatures), call_kernel(3), double_value(4))
print(*(sum(function.stats.cache_hits.values()) for function in (call_kernel, double_value)))
for value in (-1, 99):
    try:
        call_kernel(value)
    except (ValueError, TypeError) as error:
        print(error)
"""


def test_lazy_kernel_is_compiled_when_executed_and_raises_through_its_caller(tmp_path):
    (tmp_path / "lazy.py").write_text(LAZY)
    for cache_hits in ("0 0", "1 1"):
        output = subprocess.check_output([sys.executable, str(tmp_path / "lazy.py")], text=True)
        assert output.splitlines() == [
            "0.0 0 6.0 8.0",
            cache_hits,
            "negative",
            "__main__:get_wrong_type returns float64, but its annotation declares int64.",
        ]


@kernel
def compute_factorial(number):
    return number * compute_factorial(number - 1) if number > 1 else 1


@kernel
def print_factorial(number):
    if number < 0:
        raise ValueError("negative", number)
    print(np.full(2, compute_factorial(number)))


@kernel
def call_print(number):
    print_factorial(number)


def test_callees_can_recurse_print_and_raise(capsys):
    call_print(4)
    assert capsys.readouterr().out == "[24 24]\n"
    with pytest.raises(ValueError, match="'negative', -2"):
        call_print(-2)
    assert not print_factorial.signatures  # it has no machine code of its own


def test_kernel_can_be_pickled_and_called_from_plain_numba():
    assert numba.njit(lambda number: compute_factorial(number) + 1)(5) == 121
    assert pickle.loads(pickle.dumps(compute_factorial))(3) == 6


@kernel
def get_matrix(vector, width):
    return view_as_matrix(vector, width)


@pytest.mark.parametrize(("size", "width"), [(0, 3), (1, 1), (12, 1), (12, 4), (12, 12)])
def test_matrix_view_equals_reshape_and_owns_a_reference(size, width):
    vector = np.arange(size, dtype=float)
    matrix = get_matrix(vector, width)
    np.testing.assert_array_equal(matrix, vector.reshape(-1, width), strict=True)
    vector += 1
    del vector
    assert matrix.ravel().tolist() == [*range(1, size + 1)]


def sum_sorted_squares(values):
    squares = np.array([value**2 for value in np.sort(values)])
    return (squares + np.zeros(len(values))).sum() + max(len(values), 1)


@kernel(_nrt=False)
def call_closure(value):
    def add_value(other):
        return value + other

    return add_value(1)


def test_kernels_and_plain_numba_share_the_implementations_of_library_functions():
    values = np.array([3, 1, 3], np.int16)
    assert kernel(sum_sorted_squares)(values) == numba.njit(sum_sorted_squares)(values) == 22
    assert call_closure(2) == 3
