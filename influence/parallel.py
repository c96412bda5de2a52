"""Run functions that release the GIL on a thread pool.

NumPy's `@` holds the GIL if its result has at most 500 values, however large the operands are.
Such products use `np.dot`, which always releases it.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numba

from influence.progress import track_phase

_THREAD_NAME = "influence"
_SINGLE_THREADED = ContextVar("use_single_thread", default=False)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Make `thread_map` run on the calling thread, for callers that are already parallel."""
    token = _SINGLE_THREADED.set(True)
    try:
        yield
    finally:
        _SINGLE_THREADED.reset(token)


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], description: str | None = None
) -> list[R]:
    """Apply `function` to each item on NUMBA_NUM_THREADS threads (by default, one per core).

    A nested call runs on the calling thread.

    Args:
        function: A function of one item.
        items: The inputs. Seed each separately, so that results do not depend on the thread count.
        description: If given, the call is tracked as a phase that advances after each item.

    Returns:
        The results, in the order of `items`.
    """
    items = list(items)
    if description is not None:
        with track_phase(description, len(items)) as phase:

            def apply_and_advance(item: T) -> R:
                result = function(item)
                phase.advance()
                return result

            return thread_map(apply_and_advance, items)
    thread_count = min(numba.config.NUMBA_NUM_THREADS, len(items))  # type: ignore[attr-defined]
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if thread_count <= 1 or is_nested or _SINGLE_THREADED.get():
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count, _THREAD_NAME) as pool:
        return list(pool.map(function, items))
