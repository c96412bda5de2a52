"""The benchmarks are documented commands, which the suite does not run."""

import importlib
import pkgutil

import pytest

import benchmarks

OPTIONAL_PACKAGES = {"cognac", "mabwiser", "minepy", "rware", "tigramite"}


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
)
def test_benchmark_imports(name):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
        pytest.skip(f"{error.name} is not installed")
    assert module.__doc__
