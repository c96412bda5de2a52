"""CPU time without one-time costs: compilation, loading compiled code, and imports."""

import gc
import sys
from collections.abc import Callable
from typing import Any

from numba.core import event

type Clock = Callable[[], float]

MAX_ATTEMPTS = 3  # a user's measure may compile at every call
MAX_SHORT_SECONDS = 2  # a full garbage collection distorts only shorter timings


class _CompilerListener(event.Listener):
    """Counts uses of numba's compiler lock, which both compiling and loading the cache take."""

    use_count = 0

    def on_start(self, _: Any) -> None:
        self.use_count += 1

    def on_end(self, _: Any) -> None:
        self.use_count += 1


_listener = _CompilerListener()
event.register("numba:compiler_lock", _listener)


def _count_full_collections() -> int:
    return gc.get_stats()[-1]["collections"]


def measure_cpu_time[T](function: Callable[[], T], clock: Clock) -> tuple[T, float]:
    """Return the result and the time of `function`, which is repeated if it loaded any code.

    A warm-up cannot replace this, because the data determine which kernels a measure needs.
    """
    for _ in range(MAX_ATTEMPTS):
        loaded_code = _listener.use_count, len(sys.modules)
        collection_count, start = _count_full_collections(), clock()
        result = function()
        seconds = clock() - start
        # Compilation leaves garbage, whose collection is charged to some later call.
        is_distorted = seconds < MAX_SHORT_SECONDS and collection_count < _count_full_collections()
        if loaded_code == (_listener.use_count, len(sys.modules)) and not is_distorted:
            break
    return result, seconds
