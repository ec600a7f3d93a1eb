"""Distances from a tile of 64 rows, held in vector registers.

LLVM does not derive this register blocking from plain loops, so the loops are written in LLVM IR,
which it lowers to the processor's vector instructions.

A tile is a C-ordered array (features, LANES): one row of data in each of its first `count` lanes. It
holds float32, or int32 in which each entry is two features of 16 bits.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
STRIDE = 4  # Reference rows that are processed at once.

_INT = ir.IntType(32)
# Lanes that are summed in one pass. Without AVX-512, more would not fit in the registers.
_LANES_PER_PASS = LANES if binding.get_host_cpu_features().get("avx512f") else 16

type Untyped = Any  # A value, type or context of llvmlite or numba, which ship no type annotations.
type Step = Callable[[Untyped, Untyped, Untyped], Untyped]  # (total, lanes, feature index) -> next total


def _build_shuffle_mask(indices: Untyped) -> Untyped:
    return ir.Constant(ir.VectorType(_INT, _LANES_PER_PASS), list(indices))


class _VectorBuilder:
    """Emits the vector instructions that the intrinsics need. An intrinsic's first argument is a tile."""

    def __init__(self, context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(value_type)(context, builder, value)
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, arguments, strict=True)
        ]
        element_type = context.get_data_type(signature.args[0].dtype)
        self.tile_row_type, self.zero = (
            ir.VectorType(element_type, LANES),
            ir.Constant(ir.VectorType(element_type, _LANES_PER_PASS), None),
        )

    def get_row_pointer(self, array: Untyped, index: Untyped) -> Untyped:
        """Return the address of one vector in an array whose last dimension is LANES."""
        return self.builder.gep(self.builder.bitcast(array.data, self.tile_row_type.as_pointer()), [index])

    def get_pass_pointer(self, vector: Untyped, index: Untyped) -> Untyped:
        """Return the address of one pass's lanes in a vector."""
        return self.builder.gep(self.builder.bitcast(vector, self.zero.type.as_pointer()), [index])

    def broadcast_element(self, array: Untyped, row: Untyped, column: Untyped = None) -> Untyped:
        """Return `array[row, column]`, or `array[row]`, in every lane."""
        builder = self.builder
        offset = (
            row
            if column is None
            else builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
        )
        initial = builder.insert_element(self.zero, builder.load(builder.gep(array.data, [offset])), _INT(0))
        return builder.shuffle_vector(initial, self.zero, _build_shuffle_mask([0] * _LANES_PER_PASS))

    def sum_over_features(
        self, tile: Untyped, count: Untyped, steps: list[Step], initial_totals: list[Untyped] | None = None
    ) -> list[Untyped]:
        """Return each step's total over the features, in the first `count` lanes."""
        builder = self.builder
        sums = [cgutils.alloca_once(builder, self.tile_row_type) for _ in steps]
        for part in map(cgutils.intp_t, range(LANES // _LANES_PER_PASS)):
            totals = [
                cgutils.alloca_once_value(builder, initial)
                for initial in initial_totals or [self.zero] * len(steps)
            ]
            is_used = builder.icmp_signed("<", builder.mul(part, part.type(_LANES_PER_PASS)), count)
            with cgutils.for_range(
                builder, builder.select(is_used, builder.extract_value(tile.shape, 0), part.type(0))
            ) as loop:
                lanes = builder.load(
                    self.get_pass_pointer(self.get_row_pointer(tile, loop.index), part), align=4
                )
                for total, step in zip(totals, steps, strict=True):
                    builder.store(step(builder.load(total), lanes, loop.index), total)
            for vector, total in zip(sums, totals, strict=True):
                builder.store(builder.load(total), self.get_pass_pointer(vector, part))
        return [builder.load(vector) for vector in sums]

    def add_square(self, total: Untyped, difference: Untyped) -> Untyped:
        value_type = ir.FunctionType(difference.type, [difference.type] * 3)
        fmuladd = cgutils.get_or_insert_function(
            self.builder.module, value_type, f"llvm.fmuladd.v{_LANES_PER_PASS}f32"
        )
        return self.builder.call(fmuladd, [difference, difference, total])

    def multiply_add_pairs(self, left: Untyped, right: Untyped) -> Untyped:
        """Return the sum of each lane's two 16-bit products. On x86 this is one instruction."""
        builder, (int16_vector, int32_vector) = (
            self.builder,
            (ir.VectorType(ir.IntType(bits), 2 * _LANES_PER_PASS) for bits in (16, 32)),
        )
        products = builder.mul(
            *(builder.sext(builder.bitcast(side, int16_vector), int32_vector) for side in (left, right))
        )
        return builder.add(
            *(
                builder.shuffle_vector(
                    products, products, _build_shuffle_mask(range(i, 2 * _LANES_PER_PASS, 2))
                )
                for i in (0, 1)
            )
        )

    def compare_to_limits(self, totals: Untyped, limits: Untyped) -> Untyped:
        """Return a bit mask of the lanes whose total is at most their limit."""
        builder = self.builder
        compare = builder.icmp_signed if totals.type.element == _INT else builder.fcmp_ordered
        bound = builder.load(self.get_row_pointer(limits, cgutils.intp_t(0)), align=4)
        return builder.bitcast(compare("<=", totals, bound), ir.IntType(LANES))


@intrinsic  # type: ignore[untyped-decorator]
def compute_tile_distances(
    typing_context: Untyped,
    tile: Untyped,
    count: Untyped,
    rows: Untyped,
    start: Untyped,
    limits: Untyped,
    out: Untyped,
) -> Untyped:
    """Write squared distances to STRIDE rows from `start`; return each row's lanes within `limits`."""

    def generate_code(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        writer = _VectorBuilder(context, builder, signature, arguments)
        tile, count, rows, start, limits, out = writer.arguments

        def make_step(row: Untyped) -> Step:
            return lambda total, lanes, j: writer.add_square(
                total, builder.fsub(lanes, writer.broadcast_element(rows, row, j))
            )

        distances = writer.sum_over_features(
            tile, count, [make_step(builder.add(start, start.type(i))) for i in range(STRIDE)]
        )
        masks = [writer.compare_to_limits(distance, limits) for distance in distances]
        for offset, distance in enumerate(distances):
            builder.store(distance, writer.get_row_pointer(out, start.type(offset)), align=4)
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, STRIDE)(tile, types.intp, rows, types.intp, limits, out), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def filter_tile(
    typing_context: Untyped,
    tile: Untyped,
    count: Untyped,
    rows: Untyped,
    start: Untyped,
    bases: Untyped,
    limits: Untyped,
) -> Untyped:
    """Return, for STRIDE quantized rows, the lanes whose dot product plus row base is within `limits`."""

    def generate_code(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        writer = _VectorBuilder(context, builder, signature, arguments)
        tile, count, rows, start, bases, limits = writer.arguments

        def make_step(row: Untyped) -> Step:
            return lambda total, lanes, j: builder.add(
                total, writer.multiply_add_pairs(lanes, writer.broadcast_element(rows, row, j))
            )

        indices = [builder.add(start, start.type(i)) for i in range(STRIDE)]
        totals = writer.sum_over_features(
            tile,
            count,
            [make_step(row) for row in indices],
            [writer.broadcast_element(bases, row) for row in indices],
        )
        return context.make_tuple(
            builder, signature.return_type, [writer.compare_to_limits(total, limits) for total in totals]
        )

    return types.UniTuple(types.int64, STRIDE)(
        tile, types.intp, rows, types.intp, bases, limits
    ), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def find_lanes_near_box(
    typing_context: Untyped,
    tile: Untyped,
    count: Untyped,
    lows: Untyped,
    highs: Untyped,
    box: Untyped,
    limits: Untyped,
) -> Untyped:
    """Return the lanes whose distance to `box` is within `limits`, rounded as `compute_tile_distances`."""

    def generate_code(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        writer = _VectorBuilder(context, builder, signature, arguments)
        tile, count, lows, highs, box, limits = writer.arguments

        def add_feature(total: Untyped, lanes: Untyped, feature: Untyped) -> Untyped:
            low, high = (
                writer.broadcast_element(lows, box, feature),
                writer.broadcast_element(highs, box, feature),
            )
            clamped = builder.select(builder.fcmp_ordered(">", lanes, low), lanes, low)
            clamped = builder.select(builder.fcmp_ordered("<", clamped, high), clamped, high)
            return writer.add_square(total, builder.fsub(lanes, clamped))

        return writer.compare_to_limits(writer.sum_over_features(tile, count, [add_feature])[0], limits)

    return types.int64(tile, types.intp, lows, highs, types.intp, limits), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def find_lane_minima(typing_context: Untyped, tile: Untyped, members: Untyped, out: Untyped) -> Untyped:
    """Write to `out` each lane's minimum over the rows `members` of `tile`."""

    def generate_code(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> None:
        writer = _VectorBuilder(context, builder, signature, arguments)
        tile, members, out = writer.arguments
        minima = cgutils.alloca_once_value(builder, ir.Constant(writer.tile_row_type, [math.inf] * LANES))
        with cgutils.for_range(builder, members.nitems) as loop:
            member = builder.load(builder.gep(members.data, [loop.index]))
            held, row = builder.load(minima), builder.load(writer.get_row_pointer(tile, member), align=4)
            builder.store(builder.select(builder.fcmp_ordered("<", held, row), held, row), minima)
        builder.store(builder.load(minima), writer.get_row_pointer(out, cgutils.intp_t(0)), align=4)

    return types.void(tile, members, out), generate_code
