"""Import a package's public names on first use, so that its light modules load quickly."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def define_lazy_attributes(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for `package`. The modules are named relative to it."""
    modules = {name: module for module, names in names_by_module.items() for name in names}
    namespace = vars(importlib.import_module(package))

    def get_attribute(name: str) -> Any:
        if name in modules:
            namespace[name] = getattr(importlib.import_module(f"{package}.{modules[name]}"), name)
            return namespace[name]
        if name.isidentifier() and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get_attribute, lambda: sorted({*namespace, *modules})
