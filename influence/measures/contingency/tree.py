"""A 16-ary prefix-sum tree that totals the weights of preceding items with a greater level."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from influence.compiled import kernel

LANE_COUNT = 16
CACHE_LINE_SIZE = 64  # bytes; a node that spans two cache lines is slow to load


@intrinsic
def _add_to_lower_lanes(_: Any, tree: Any, index: Any, weight: Any) -> Any:
    """Do `tree[index - index % LANE_COUNT : index] += weight` as one SIMD addition."""

    # numba does not vectorise this slice update, so the LLVM IR is written out.
    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index, weight = arguments
        index_vector_type = ir.VectorType(ir.IntType(32), LANE_COUNT)
        weight_vector_type = ir.VectorType(weight.type, LANE_COUNT)

        def broadcast_scalar(value: Any, result_type: Any) -> Any:
            first = builder.insert_element(result_type(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, index_vector_type(None))

        lane = builder.and_(index, index.type(LANE_COUNT - 1))
        data = context.make_array(tree)(context, builder, array).data
        node = builder.bitcast(
            builder.gep(data, [builder.sub(index, lane)]), weight_vector_type.as_pointer()
        )
        limit = broadcast_scalar(builder.trunc(lane, ir.IntType(32)), index_vector_type)
        is_lower_lane = builder.icmp_signed("<", index_vector_type(list(range(LANE_COUNT))), limit)
        increment = builder.select(
            is_lower_lane, broadcast_scalar(weight, weight_vector_type), weight_vector_type(None)
        )
        add = builder.fadd if isinstance(tree.dtype, types.Float) else builder.add
        builder.store(add(builder.load(node, align=4), increment), node, align=4)

    return types.void(tree, types.uint64, tree.dtype), generate_ir


@kernel
def sum_preceding_greater(levels: np.ndarray, weights: np.ndarray, level_count: int) -> np.ndarray:
    """Return for every item the total weight of the preceding items with a greater level."""
    # The tree has one tier per hexadecimal digit of a level, and no branch depends on the data.
    tier_count, length, max_index = 0, 0, level_count - 1
    starts = np.empty(8, np.uint64)
    while max_index > 0:
        starts[tier_count] = length
        tier_count = tier_count + 1
        length = length + (max_index | (LANE_COUNT - 1)) + 1
        max_index = max_index // LANE_COUNT
    buffer = np.zeros(length + LANE_COUNT, weights.dtype)
    tree = buffer[-np.int64(buffer.ctypes.data) % CACHE_LINE_SIZE // buffer.itemsize :]
    totals = np.empty(len(levels), weights.dtype)
    for item in range(len(levels)):
        digits, weight, total = np.uint64(levels[item]), weights[item], 0
        for tier in range(tier_count):
            index = starts[tier] + digits
            total += tree[index]
            _add_to_lower_lanes(tree, index, weight)  # type: ignore[call-arg]
            digits //= np.uint64(LANE_COUNT)
        totals[item] = total
    return totals
