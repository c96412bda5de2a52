"""The exception for invalid input, and helpers for common error messages."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class InputError(ValueError):
    """The caller's input is invalid. The message names the cause and the remedy."""


def make_unknown_error(category: str, name: object, valid_names: Iterable[object]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, with the closest match."""
    names = [str(valid_name) for valid_name in valid_names]
    close_matches = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    listing = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(f"Unknown {category} {name!r}.{hint} Choose from: {listing}.")


def get_entry[T](category: str, name: str, entries: Mapping[str, T]) -> T:
    """Return `entries[name]`, or raise an InputError that lists the valid names."""
    if name not in entries:
        raise make_unknown_error(category, name, entries)
    return entries[name]


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency to an InputError that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the {extra!r} extra ({error.name} is missing). "
            f'In a clone of mutual-influence, run: pip install ".[{extra}]"'
        ) from error
