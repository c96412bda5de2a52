"""What precedes every command: its imports, and a notice for when numba starts to compile."""

import atexit
import functools
import gc
import importlib
import sys
from typing import Any

# Mesa inspects every loaded module during its import, so it comes first.
_RUN_MODULES = ("mesa", "scenarios.runs.run")
_LOG_MODULES = ("influence.sources.assembly.builder", "influence.compiled")
# The largest libraries that each command needs for any input.
_COMMAND_MODULES = {
    "detect": _LOG_MODULES,
    "compare": _LOG_MODULES,
    "list": ("scenarios.catalogue", "influence.compiled"),
}


def import_command_modules(command: str) -> None:
    """Import the command's libraries, and exempt their objects from garbage collection.

    The collector would otherwise traverse them repeatedly, during the imports and at exit.
    """
    names = _COMMAND_MODULES.get(command, _RUN_MODULES)
    if all(name in sys.modules for name in names):
        return
    gc.disable()
    try:
        for name in names:
            importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()
    atexit.register(gc.freeze)  # the compiler's objects; see `restore_collection_at_exit`


def restore_collection_at_exit() -> None:
    """Call this before a user's code runs, whose objects may need finalising, as open files do."""
    atexit.unregister(gc.freeze)


@functools.cache
def register_compilation_notice() -> None:
    """Print a notice on standard error at the first compilation."""
    from numba.core import event

    class CompilationListener(event.Listener):
        is_announced = False

        def on_start(self, _: Any) -> None:
            if not self.is_announced:
                self.is_announced = True
                print("Compiling. This happens once; later runs use the cache.", file=sys.stderr)

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", CompilationListener())
