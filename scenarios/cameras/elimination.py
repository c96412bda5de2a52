"""Maximise a sum of tables over discrete variables, by variable elimination.

An elimination step whose table would be too large is split into mini-buckets (Dechter and Rish,
2003). The result is then an upper bound on the maximum.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Factor(NamedTuple):
    """A table with an axis per variable of `scope`, which is sorted."""

    scope: tuple[int, ...]
    table: NDArray[np.float64]


class Maximum(NamedTuple):
    """`value` is the sum at `assignment`. It equals `bound` unless a bucket was split."""

    bound: float
    value: float
    assignment: list[int]


def _sum_factors(factors: Sequence[Factor], sizes: Sequence[int]) -> Factor:
    scope = tuple(sorted({variable for factor in factors for variable in factor.scope}))
    total = np.zeros([sizes[variable] for variable in scope])
    for factor in factors:
        total += factor.table.reshape([sizes[v] if v in factor.scope else 1 for v in scope])
    return Factor(scope, total)


def _compute_table_size(factors: Sequence[Factor], sizes: Sequence[int]) -> int:
    return math.prod(
        sizes[variable] for variable in {member for factor in factors for member in factor.scope}
    )


def _eliminate_variable(
    variable: int, bucket: list[Factor], sizes: Sequence[int], limit: int
) -> list[Factor]:
    groups: list[list[Factor]] = []
    for factor in sorted(bucket, key=lambda factor: -factor.table.size):
        mini_bucket = next(
            (group for group in groups if _compute_table_size([*group, factor], sizes) <= limit),
            None,
        )
        if mini_bucket is None:
            groups.append(mini_bucket := [])
        mini_bucket.append(factor)
    sums = [_sum_factors(group, sizes) for group in groups]
    tables = [np.moveaxis(table, scope.index(variable), -1) for scope, table in sums]
    if len(tables) > 1:  # matching the max-marginals tightens the bound
        max_marginals = np.array([table.max(axis=tuple(range(table.ndim - 1))) for table in tables])
        tables = [
            table + shift
            for table, shift in zip(tables, max_marginals.mean(axis=0) - max_marginals, strict=True)
        ]
    return [
        Factor(tuple(other for other in scope if other != variable), table.max(axis=-1))
        for (scope, _), table in zip(sums, tables, strict=True)
    ]


def maximise_sum(factors: Sequence[Factor], sizes: Sequence[int], limit: int) -> Maximum:
    """Maximise the sum of `factors`. No table exceeds `limit` entries, unless a factor does."""
    buckets: dict[int, list[Factor]] = {variable: [] for variable in range(len(sizes))}
    for factor in factors:
        for variable in factor.scope:
            buckets[variable].append(factor)
    costs = {variable: _compute_table_size(bucket, sizes) for variable, bucket in buckets.items()}
    bound, eliminated = 0.0, []
    while costs:
        variable = min(costs, key=costs.__getitem__)
        del costs[variable]
        bucket = buckets.pop(variable)
        eliminated.append((variable, bucket))
        messages = _eliminate_variable(variable, bucket, sizes, limit)
        bound += sum(float(message.table) for message in messages if not message.scope)
        for other in {other for message in messages for other in message.scope}:
            remaining = [factor for factor in buckets[other] if variable not in factor.scope]
            buckets[other] = remaining + [message for message in messages if other in message.scope]
            costs[other] = _compute_table_size(buckets[other], sizes)
    assignment = [0] * len(sizes)
    for variable, bucket in reversed(eliminated):
        values = np.zeros(sizes[variable])
        for scope, table in bucket:
            values += table[tuple(slice(None) if v == variable else assignment[v] for v in scope)]
        assignment[variable] = int(values.argmax())
    value = sum(float(table[tuple(assignment[v] for v in scope)]) for scope, table in factors)
    return Maximum(bound, value, assignment)
