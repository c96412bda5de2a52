"""Create a user's environment or model from a reference such as `my_env.py:make_env`."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from influence.errors import InputError, make_unknown_error
from influence_app.startup import restore_collection_at_exit


def is_factory_reference(text: str) -> bool:
    """Return whether `text` names Python code, and not a scenario or a scene file."""
    return text.endswith(".py") or bool(re.fullmatch(r"(.+\.py|[\w.]{2,}):\w*", text))


def _import_module(location: str) -> ModuleType:
    restore_collection_at_exit()
    # Appended, so that a user's scenarios.py or learners.py cannot shadow this package's.
    sys.path.append(str(Path(location).resolve().parent))
    if not location.endswith(".py"):
        return importlib.import_module(location)
    name = Path(location).stem if Path(location).stem not in sys.modules else "_user_module"
    spec: Any = importlib.util.spec_from_file_location(name, location)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe_error(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frames = traceback.StackSummary.from_list(
        [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    )
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def create_system(reference: str) -> tuple[Any, dict[str, Any]]:
    """Call the factory, and return its system with the adapter options that it gives."""
    location, _, name = reference.rpartition(":")
    if reference.endswith(".py") or not name:
        example = f"{reference.removesuffix(':')}:make_env"
        raise InputError(f"{reference} names no function. Add the one to call, as in {example}.")
    if location.endswith(".py") and not Path(location).is_file():
        raise InputError(f"{location} does not exist. Give the path of your Python file.")
    try:
        module = _import_module(location)
    except (Exception, SystemExit) as error:
        raise InputError(f"{location} cannot be imported. {_describe_error(error)}") from None
    if not callable(factory := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise make_unknown_error(f"function of {location}", name, names)
    try:
        result = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"{reference}() failed. {_describe_error(error)}") from None
    match result:
        case (system, Mapping() as options):
            pass
        case _:
            system, options = result, {}
    is_system = hasattr(system, "running") or hasattr(system, "action_space")
    if isinstance(system, type) or not is_system:
        raise InputError(
            f"{reference}() returned {result!r:.60}. Return a PettingZoo environment or a Mesa "
            "model, alone or in a pair with a dict of options."
        )
    return system, dict(options)
