"""Read a user's traffic: a number per line, or a table with named columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError
from scenarios.web.settings import WebSettings
from scenarios.web.simulation.servers import Floats
from scenarios.web.simulation.traffic import MAX_RATE, MAX_ROUNDS

Source = Path | Sequence[float]
Inputs = dict[str, NDArray[Any]]

MAX_GAP = 1e9


def read_inputs(settings: WebSettings) -> Inputs:
    """Return `gaps`, or `rates` with optional `contexts`. Generated traffic has no inputs."""
    if settings.gaps is not None:
        return {"gaps": _read_values(settings.gaps, "gap", MAX_GAP)[0]}
    if settings.rates is None:
        return {}
    rates, labels = _read_values(settings.rates, "rate", MAX_RATE)
    if len(rates) > MAX_ROUNDS or not rates.any():
        raise InputError(f"Give rates for up to {MAX_ROUNDS:,} rounds, not all of them 0.")
    labels = settings.contexts or labels
    if labels and len(labels) != len(rates):
        raise InputError(f"There are {len(rates)} rates and {len(labels)} contexts. Give one each.")
    return {"rates": rates} | ({"contexts": np.array(labels)} if labels else {})


def _read_values(source: Source, quantity: str, maximum: float) -> tuple[Floats, list[str] | None]:
    if not isinstance(source, Path):
        values = np.array(source, dtype=float)
        return _validate_values(values, quantity, maximum, f"`{quantity}s`", "item", 1), None
    import pandas as pd

    try:
        table = pd.read_csv(source, header=None, dtype=str, comment="#", sep=_get_separator(source))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the {quantity}s in {source}: {error}. "
            f"Give a text file with a {quantity} per line, "
            f"or a CSV file with a column called {quantity}."
        ) from error
    names = [str(name).strip().lower() for name in table.iloc[0]]
    matches = [index for index, name in enumerate(names) if quantity in name]
    if not matches and len(names) > 1:
        raise InputError(f"{source} has several columns. Add a header that names one {quantity!r}.")
    if len(matches) > 1 and quantity not in names:
        raise InputError(
            f"{source} has several columns of {quantity}s. Name one exactly {quantity!r}."
        )
    column = names.index(quantity) if quantity in names else matches[0] if matches else 0
    cells = table.iloc[1:] if matches else table
    values = pd.to_numeric(cells[column], errors="coerce").to_numpy(dtype=float)
    _validate_values(values, quantity, maximum, str(source), "row", 1 + bool(matches))
    if "context" not in names:
        return values, None
    labels = cells[names.index("context")]
    if labels.isna().any():
        raise InputError(f"{source} has a round without a context. Name it, or drop the column.")
    return values, labels.str.strip().tolist()


def _get_separator(path: Path) -> str:
    return "\t" if ".tsv" in path.suffixes else ","


def _validate_values(
    values: Floats, quantity: str, maximum: float, source_name: str, unit: str, first_number: int
) -> Floats:
    if not len(values):
        raise InputError(f"{source_name} contains no {quantity}s. Give at least one.")
    invalid_indices = np.flatnonzero(~((values >= 0) & (values <= maximum)))
    if len(invalid_indices):
        raise InputError(
            f"{source_name}: {unit} {invalid_indices[0] + first_number} is not a {quantity}. "
            f"Give numbers from 0 to {maximum:g}"
            + (f", and call the column {quantity!r} if it has a header." if unit == "row" else ".")
        )
    return values
