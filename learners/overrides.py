"""Tell built-in methods from a user's overrides, which the compiled loops would skip."""

import os
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PACKAGE_PREFIXES = tuple(f"{_ROOT / package}{os.sep}" for package in ("scenarios", "learners"))


def is_built_in(owner: object, *method_names: str) -> bool:
    """Whether none of the methods is overridden in a subclass, on the class or on the instance."""
    for name in method_names:
        code = getattr(getattr(owner, name), "__code__", None)
        if code is None or not code.co_filename.startswith(_PACKAGE_PREFIXES):
            return False
    return True
