// An update of the occupancy grid, around the probes of the field. The twin is nerfcli/ops/reference.py.
#pragma once
#include "marching.h"

namespace nerf {

using Bits = unsigned long long;
using Byte = unsigned char;

constexpr int CELLS = BRICK * BRICK * BRICK, SUPPORT_SIDE = 64, MAX_GAP = 12;

// How many bits apart two cells are that are neighbours along the axis.
SHARED int bits_apart(int axis) { return 16 >> 2 * axis; }

SHARED Bits first_layer(int axis) {
    return axis == 0 ? 0x000000000000FFFFull : axis == 1 ? 0x000F000F000F000Full : 0x1111111111111111ull;
}

// A brick of a grid with `side` bricks along each axis.
struct Brick {
    int place[3], side;

    static SHARED Brick numbered(int number, int side) {
        return {{number / side / side, number / side % side, number % side}, side};
    }

    SHARED int stride(int axis) const { return axis == 0 ? side * side : axis == 1 ? side : 1; }
    SHARED int number() const { return (place[0] * side + place[1]) * side + place[2]; }

    // One coordinate, in the cube, of the lowest corner of a cell.
    SHARED float corner(int bit, int axis) const {
        return float(place[axis] * BRICK + bit / bits_apart(axis) % BRICK) * (2.f / float(side * BRICK)) - 1.f;
    }

    // Where a layer of its cells is in the support. A negative layer is one of the brick before.
    SHARED int in_support(int axis, int layer) const {
        return most(place[axis] * BRICK + layer, 0) * (SUPPORT_SIDE / BRICK) / side;
    }

    // Whether it holds a corner of a supported cell. A brick's highest corners belong to the next brick.
    SHARED bool touches(const bool* support) const {
        int low[3], high[3];
        for (int axis = 0; axis < 3; ++axis) {
            low[axis] = in_support(axis, -BRICK);
            high[axis] = in_support(axis, BRICK - 1);
        }
        for (int x = low[0]; x <= high[0]; ++x)
            for (int y = low[1]; y <= high[1]; ++y)
                for (int z = low[2]; z <= high[2]; ++z)
                    if (support[(x * SUPPORT_SIDE + y) * SUPPORT_SIDE + z]) return true;
        return false;
    }

    // With `gaps`, only the occupied bricks and their neighbours are wanted.
    SHARED bool wanted(const bool* support, const Byte* gaps) const {
        return (!gaps || gaps[number()] <= 1) && touches(support);
    }

    SHARED Bits supported_cells(const bool* support) const {
        int at[3][BRICK];
        UNROLL
        for (int layer = 0; layer < 3 * BRICK; ++layer)
            at[layer / BRICK][layer % BRICK] = in_support(layer / BRICK, layer % BRICK);
        Bits cells = 0;
        UNROLL
        for (int bit = 0; bit < CELLS; ++bit) {
            const int x = at[0][bit >> 4], y = at[1][bit >> 2 & 3], z = at[2][bit & 3];
            cells |= Bits(support[(x * SUPPORT_SIDE + y) * SUPPORT_SIDE + z]) << bit;
        }
        return cells;
    }

    // From the grid's bit for each cell's lowest corner, to this brick's bit for any of a cell's eight.
    SHARED Bits spread_to_cells(const Bits* corners) const {
        Bits near[8], any = 0;  // bit `axis` of the index steps to the next brick along that axis
        UNROLL
        for (int which = 0; which < 8; ++which) {
            int at = number();
            bool inside = true;
            for (int axis = 0; axis < 3; ++axis)
                if (which >> axis & 1) at += stride(axis), inside &= place[axis] + 1 < side;
            any |= near[which] = inside ? corners[at] : 0;
        }
        if (!any) return 0;
        UNROLL
        for (int axis = 2; axis >= 0; --axis) {
            const int apart = bits_apart(axis);
            const Bits first = first_layer(axis), inner = ~(first << 3 * apart);
            for (int which = 0; which < 1 << axis; ++which)
                near[which] |= (near[which] >> apart & inner) | (near[which + (1 << axis)] & first) << 3 * apart;
        }
        return near[0];
    }

    // Writes its bits, and its gap as if it were alone. If it is occupied it marks its `layers`, of [3, side].
    SHARED void occupy(const Bits* corners, const bool* support, Bits* bits, Byte* gaps, Byte* layers) const {
        Bits cells = spread_to_cells(corners);
        if (cells) cells &= supported_cells(support);
        bits[number()] = cells;
        gaps[number()] = cells ? 0 : MAX_GAP;
        if (cells)
            for (int axis = 0; axis < 3; ++axis) layers[axis * side + place[axis]] = 1;
    }

    // One of the three passes of a distance transform in the max norm, for `count` bricks along z from this one.
    SHARED void clear_along(int axis, int count, const Byte* __restrict before, Byte* __restrict after) const {
        const int here = number();
        for (int z = 0; z < count; ++z) after[here + z] = before[here + z];
        for (int offset = 1 - MAX_GAP; offset < MAX_GAP; ++offset) {
            const int other = place[axis] + offset, there = here + offset * stride(axis);
            if (axis < 2 && (other < 0 || other >= side)) continue;
            const int first = axis < 2 ? 0 : most(-other, 0), end = axis < 2 ? count : least(count, side - other);
            const Byte away = Byte(magnitude(offset));
            for (int z = first; z < end; ++z) after[here + z] = least(after[here + z], most(before[there + z], away));
        }
    }
};

// One axis of the box around the marked layers, which is inside out if there are none.
SHARED void bound_layers(int axis, int side, const Byte* layers, const float* edges, float* bounds) {
    float low = 1.f, high = -1.f;
    for (int layer = 0; layer < side; ++layer)
        if (layers[axis * side + layer]) low = least(low, edges[layer]), high = edges[layer + 1];
    bounds[axis] = low;
    bounds[3 + axis] = high;
}

}  // namespace nerf
