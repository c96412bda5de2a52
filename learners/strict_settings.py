"""Settings classes that reject unknown keys, and error messages that name each invalid field."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from influence.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]

_MAX_REPORTED_ERRORS = 5


class StrictModel(BaseModel):
    """Rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def define_setting(default: Any, description: str, **constraints: Any) -> Any:
    """Return a field whose description `influence list` prints."""
    return Field(default, description=description, **constraints)


def _list_keys(annotation: Any, path: Sequence[str]) -> Iterator[str]:
    """Yield the keys that the table at `path` accepts."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        yield from _list_keys(fields[path[0]].annotation, path[1:]) if path else fields
    for argument in get_args(annotation):
        yield from _list_keys(argument, path)


def _suggest_remedy(key: str, model_class: type[BaseModel], tables: Sequence[str]) -> str:
    if tables and key in model_class.model_fields:  # in TOML, a key belongs to the table above it
        return "Move it above the first table."
    matches = difflib.get_close_matches(key, list(_list_keys(model_class, tables)), 1)
    return f"Did you mean {matches[0]!r}?" if matches else "Remove it."


def _format_error(error: Any, model_class: type[BaseModel]) -> str:
    path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in error["loc"])
    field, message = path.lstrip("."), error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        *tables, key = (key for key in error["loc"] if isinstance(key, str))
        return f"{field} is not a known key. {_suggest_remedy(key, model_class, tables)}"
    if error["type"] == "missing":
        return f"{field} is missing. Add it."
    if error["type"] == "value_error":
        return f"{field}: {message}" if field else message
    return f"{field} is {error['input']!r:.60}. {message}."


def validate_model[M: BaseModel](model_class: type[M], data: Mapping[str, Any], origin: str) -> M:
    """Return `data` as a `model_class`, or raise an InputError that starts with `origin`."""
    try:
        return model_class.model_validate(data)
    except ValidationError as validation_error:
        errors = validation_error.errors()
        # pydantic also reports a list with invalid items as too short.
        parents = {error["loc"][:end] for error in errors for end in range(len(error["loc"]))}
        leaves = [error for error in errors if error["loc"] not in parents]
        messages = (_format_error(error, model_class) for error in leaves[:_MAX_REPORTED_ERRORS])
        raise InputError(f"{origin}: {' '.join(messages)}") from None


def read_settings[M: BaseModel](kind: type[M], given: Mapping[str, Any], **defaults: Any) -> M:
    """Validate settings that were passed as keywords.

    Args:
        kind: The settings class.
        given: The caller's keywords. None selects the default, and Mesa's `rng` means `seed`.
        **defaults: Defaults that replace those of the class.

    Returns:
        The settings.

    Raises:
        InputError: A key is unknown or a value is invalid.
    """
    values = {"seed" if key == "rng" else key: value for key, value in given.items()}
    values = {key: value for key, value in values.items() if value is not None}
    return validate_model(kind, defaults | values, "Settings (see `influence list`)")
