"""Maximise a sum of tables over the joint action, by variable elimination.

Where elimination would need too large a table, an agent keeps its action instead. Several passes
then hold different agents fixed. No pass lowers the sum, and a single pass is exact.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from influence.compiled import kernel
from learners.coordination.variables import Integers

type Factor = tuple[int, Mapping[int, Integers]]  # a start in the values, and offsets by column

MIN_BUCKET_CELLS = 512
MAX_BUCKET_CELLS = 2**17
MIN_INEXACT_PASSES = 8
ALL_PASSES = 0, 2**31  # `first_pass` and `max_passes`


class Program(NamedTuple):
    """The arrays that `maximize_sum` interprets."""

    passes: Integers  # the first bucket of each pass, and the number of buckets
    # Per bucket: its column, its message's start and size, the bounds of its separator, and of its
    # inputs, among which those that do not depend on the separator come first.
    buckets: Integers
    separators: Integers
    # Per input: its start, whether it is a message, the eliminated column's lookup, and the bounds
    # of its other members.
    inputs: Integers
    factors: Integers  # per factor: its start, and the bounds of its members
    members: Integers  # a column and its lookup's start
    lookups: Any
    domains: Integers  # per column: its first value, and the one after its last
    message_size: int


def _order_columns(
    neighbours: Mapping[int, set[int]],
    sizes: Mapping[int, int],
    priorities: Mapping[int, float],
    max_cells: int,
) -> list[int]:
    """Return an elimination order. It omits the columns that must be held fixed."""
    graph = {column: set(others) for column, others in neighbours.items()}

    def count_cells(column: int) -> int:
        return sizes[column] * math.prod([sizes[other] for other in graph[column]])

    heap = [(count_cells(column), priorities[column], column) for column in graph]
    heapq.heapify(heap)
    by_priority, order = sorted(graph, key=priorities.__getitem__), []
    while graph:
        cell_count, _, column = heap[0]
        if column not in graph or cell_count != count_cells(column):
            heapq.heappop(heap)
            continue
        if is_eliminated := cell_count <= max(max_cells, sizes[column]):
            order.append(column)
        else:
            while (column := by_priority.pop()) not in graph:
                pass
        others = graph.pop(column)
        for other in others:
            graph[other] = (graph[other] | others if is_eliminated else graph[other]) - {
                column,
                other,
            }
            heapq.heappush(heap, (count_cells(other), priorities[other], other))
    return order


def _list_orders(
    factors: Sequence[Factor], sizes: dict[int, int], max_cells: int
) -> list[list[int]]:
    """Return one exact order, or several in which every column is free at least once."""
    neighbours: dict[int, set[int]] = {column: set() for column in sizes}
    rng = np.random.default_rng(0)  # only varies the passes, so a program follows from its inputs
    for _, offsets in factors:
        columns = offsets.keys() & sizes.keys()
        max_cells = max(max_cells, min(MAX_BUCKET_CELLS, math.prod([sizes[c] for c in columns])))
        for column in columns:
            neighbours[column] |= columns - {column}
    orders: list[list[int]] = []
    free_counts = dict.fromkeys(sizes, 0)
    while len(orders) < MIN_INEXACT_PASSES or not all(free_counts.values()):
        ranks = rng.random(len(sizes)) + [count > 0 for count in free_counts.values()]
        orders.append(
            _order_columns(
                neighbours, sizes, dict(zip(sizes, ranks.tolist(), strict=True)), max_cells
            )
        )
        if len(orders[-1]) == len(sizes):
            return orders[-1:]
        for column in orders[-1]:
            free_counts[column] += 1
    return orders


class _ProgramBuilder:
    def __init__(self, domains: Integers) -> None:
        self.domains = domains.tolist()
        self.buckets: list[tuple[int, ...]] = []
        self.inputs: list[tuple[int, ...]] = []
        self.members: list[tuple[int, int]] = []
        self.separators: list[int] = []
        self.lookups, self.lookup_size, self.message_size = [np.zeros(0, np.int64)], 0, 0

    def add_lookups(self, offsets: Mapping[int, Integers]) -> dict[int, int]:
        starts = {}
        for column, lookup in offsets.items():
            starts[column], self.lookup_size = self.lookup_size, self.lookup_size + len(lookup)
            self.lookups.append(lookup)
        return starts

    def add_pass(
        self, order: list[int], factors: Sequence[tuple[int, bool, dict[int, int]]]
    ) -> None:
        ranks = {column: rank for rank, column in enumerate(order)}
        pending: list[list[Any]] = [[] for _ in order]

        def add_input(factor: tuple[int, bool, dict[int, int]]) -> None:
            if free_ranks := sorted([ranks[column] for column in factor[2] if column in ranks]):
                pending[free_ranks[0]].append((free_ranks[1:], *factor))

        for factor in factors:
            add_input(factor)
        message_start = 0
        for column, inputs in zip(order, pending, strict=True):
            separator = sorted({order[rank] for other_ranks, *_ in inputs for rank in other_ranks})
            input_start, unary_count = len(self.inputs), sum([not item[0] for item in inputs])
            for _, start, is_message, lookups in sorted(inputs, key=lambda item: bool(item[0])):
                member_start = len(self.members)
                self.members += [item for item in lookups.items() if item[0] != column]
                self.inputs.append(
                    (start, is_message, lookups[column], member_start, len(self.members))
                )
            offsets, size = {}, 1
            for other in separator:
                first, stop = self.domains[other]
                offsets[other] = np.arange(-first * size, (stop - first) * size, size).clip(0)
                size *= stop - first
            add_input((message_start, True, self.add_lookups(offsets)))
            separator_bounds = len(self.separators), len(self.separators) + len(separator)
            input_bounds = input_start, input_start + unary_count, len(self.inputs)
            self.buckets.append((column, message_start, size, *separator_bounds, *input_bounds))
            self.separators += separator
            message_start += size
        self.message_size = max(self.message_size, message_start)


def build_program(
    factors: Sequence[Factor],
    free_columns: Sequence[int],
    domains: Integers,
    max_cells: int = MIN_BUCKET_CELLS,
) -> Program:
    """Plan the elimination of `free_columns`. All other columns keep their values."""
    builder, passes = _ProgramBuilder(domains), [0]
    inputs = [(start, False, builder.add_lookups(offsets)) for start, offsets in factors]
    factor_rows = []
    for start, _, lookups in inputs:
        factor_rows.append((start, len(builder.members), len(builder.members) + len(lookups)))
        builder.members += lookups.items()
    sizes = {column: int(domains[column, 1] - domains[column, 0]) for column in free_columns}
    for order in _list_orders(factors, sizes, max_cells):
        builder.add_pass(order, inputs)
        passes.append(len(builder.buckets))
    return Program(
        np.array(passes),
        np.array(builder.buckets, np.int64).reshape(-1, 8),
        np.array(builder.separators, np.int64),
        np.array(builder.inputs, np.int64).reshape(-1, 5),
        np.array(factor_rows, np.int64).reshape(-1, 3),
        np.array(builder.members, np.int64).reshape(-1, 2),
        np.concatenate(builder.lookups).astype(np.uint32),
        domains,
        builder.message_size,
    )


@kernel(_nrt=False, inline="always")
def _add_inputs(
    program: Program, start: int, stop: int, tables: Any, assignment: Any, first: int, totals: Any
) -> None:
    """Add the inputs' values at each value of the eliminated column, from `first` on."""
    inputs, members, lookups = program.inputs, program.members, program.lookups
    for index in range(start, stop):
        cell, lookup = inputs[index, 0], np.uint64(inputs[index, 2] + first)
        for member in range(inputs[index, 3], inputs[index, 4]):
            cell += lookups[members[member, 1] + assignment[members[member, 0]]]
        table = tables[inputs[index, 1]]
        for value in range(np.uint64(len(totals))):
            totals[value] += table[np.uint64(cell) + lookups[lookup + value]]


@kernel(_nrt=False)
def _eliminate_column(
    program: Program,
    bucket: Any,
    tables: Any,
    assignment: Any,
    is_blocked: Any,
    preferred: Any,
    buffers: Any,
) -> None:
    """Write the best total and value for each combination of the separator's values."""
    column, message_start, size, separator_start, separator_stop, start, unary_stop, stop = bucket
    domains, separators = program.domains, program.separators[separator_start:separator_stop]
    first, count = domains[column, 0], domains[column, 1] - domains[column, 0]
    unary_totals, totals, best_values = buffers[0][:count], buffers[1][:count], buffers[2]
    for value in range(count):
        unary_totals[value] = -np.inf if is_blocked[column, first + value] else 0.0
    _add_inputs(program, start, unary_stop, tables, assignment, first, unary_totals)
    for other in separators:
        assignment[other] = domains[other, 0]
    for cell in range(message_start, message_start + size):
        for value in range(count):
            totals[value] = unary_totals[value]
        _add_inputs(program, unary_stop, stop, tables, assignment, first, totals)
        best = max(0, preferred[column] - first)
        maximum = totals[best]
        for value in range(count):
            if totals[value] > maximum:
                best, maximum = value, totals[value]
        tables[1][cell], best_values[cell] = maximum, first + best
        for other in separators:
            assignment[other] += 1
            if assignment[other] < domains[other, 1]:
                break
            assignment[other] = domains[other, 0]


@kernel(lazy=True, vectorize=False)
def maximize_sum(
    program: Program,
    values: Any,
    assignment: Integers,
    is_blocked: Any,
    preferred: Integers,
    first_pass: int,
    max_passes: int,
) -> None:
    """Improve `assignment` in place. `preferred` values win ties.

    After all passes, no value is blocked. Fewer passes, taken in a cycle, save time.
    """
    tables = values, np.empty(program.message_size, np.float32)
    totals = np.empty((2, is_blocked.shape[1]), np.float32)
    best_values, domains = np.empty(program.message_size, np.int32), program.domains
    pass_count = len(program.passes) - 1
    for offset in range(min(pass_count, max_passes)):
        index = (first_pass + offset) % pass_count
        buckets = program.buckets[program.passes[index] : program.passes[index + 1]]
        for bucket in buckets:
            buffers = totals[0], totals[1], best_values
            _eliminate_column(program, bucket, tables, assignment, is_blocked, preferred, buffers)
        for bucket in buckets[::-1]:
            cell, stride = bucket[1], 1
            for other in program.separators[bucket[3] : bucket[4]]:
                cell += stride * (assignment[other] - domains[other, 0])
                stride *= domains[other, 1] - domains[other, 0]
            assignment[bucket[0]] = best_values[cell]


@kernel(_nrt=False)
def _find_root(parents: Integers, column: int) -> int:
    while parents[column] != column:
        parents[column] = parents[parents[column]]
        column = parents[column]
    return column


@kernel(vectorize=False)
def compute_group_gains(
    program: Program, values: Any, assignment: Integers, candidate: Integers
) -> Any:
    """Return each column's gain if its connected group of differing columns takes `candidate`."""
    parents, gains = np.arange(len(assignment)), np.zeros(len(assignment))
    for start, member_start, member_stop in program.factors:
        cell, candidate_cell, root = start, start, -1
        for column, lookup in program.members[member_start:member_stop]:
            cell += program.lookups[lookup + assignment[column]]
            candidate_cell += program.lookups[lookup + candidate[column]]
            if assignment[column] != candidate[column]:
                other_root = _find_root(parents, column)
                if root < 0:
                    root = other_root
                elif other_root != root:
                    parents[other_root] = root
                    gains[root] += gains[other_root]
        if root >= 0:
            gains[root] += values[candidate_cell] - values[cell]
    for column in range(len(assignment)):
        gains[column] = gains[_find_root(parents, column)]
    return gains
