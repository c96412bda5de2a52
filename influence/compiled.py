"""The `kernel` decorator, which compiles and caches every numba function."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted

from influence.linking import KernelDispatcher

_DEFAULT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "nopython": True}


def _hash_dependencies(function: Any) -> str:
    """Return a digest of the files and constants that `function` references, transitively."""
    dependencies = {Path(inspect.getfile(KernelDispatcher)).read_bytes()}
    visited, pending = {function}, [function]
    while pending:
        current = pending.pop()
        dependencies.add(Path(inspect.getfile(current)).read_bytes())
        for name in current.__code__.co_names:
            value = current.__globals__.get(name)
            callee = value.py_func if is_jitted(value) else getattr(value, "__wrapped__", None)
            if inspect.isfunction(callee) and callee not in visited:
                visited.add(callee)
                pending.append(callee)
            elif isinstance(value, int | float | np.generic | np.dtype):
                dependencies.add(f"{name}={value!r}".encode())
    return hashlib.sha256(b"".join(sorted(dependencies))).hexdigest()


class _CalleeAwareCache(FunctionCache):
    """A cache that edits to callees invalidate too. numba checks only the caller's file."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's method imports all of its implementations, which only a compilation needs.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), _hash_dependencies(self._py_func))


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](
    *, lazy: bool = False, vectorize: bool = True, **options: Any
) -> Callable[[F], F]: ...
def kernel(
    function: Any = None, /, *, lazy: bool = False, vectorize: bool = True, **options: Any
) -> Any:
    """Compile a function on its first call, cache it on disk, and release the GIL.

    Call other kernels by their bare name (`from module import name`): one reached as a module's
    attribute is not tracked by the cache, and one passed as an argument is never cached.

    Args:
        function: The function to compile. Omit it to pass options, as in `@kernel(_nrt=False)`.
        lazy: Compile it separately from the kernels that call it, when one of those calls is first
            executed. This suits large kernels that many runs skip, or that several kernels call.
            It must be defined at module level, be called with positional arguments, and have the
            return annotation None, bool, int or float.
        vectorize: Whether to vectorise and unroll loops. Without that, a kernel whose loops are
            short compiles faster. The value of a kernel that Python calls, or of a lazy one, also
            applies to its callees.
        **options: Options of `numba.njit`.

    Returns:
        The compiled function, or a decorator if `function` is omitted.
    """
    options |= {"lazy": lazy, "vectorize": vectorize}
    if function is None:
        return lambda function: kernel(function, **options)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    compiled = KernelDispatcher(function, options.pop("locals", {}), _DEFAULT_OPTIONS | options)
    with suppress(RuntimeError):  # no writable cache directory: compile in each process
        compiled._cache = _CalleeAwareCache(function)
    return compiled
